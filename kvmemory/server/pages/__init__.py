"""The pages under /review. They are rendered here, and load nothing from elsewhere."""

from fastapi import FastAPI

from . import deciding, lists, savings, signing_in
from .sessions import Sessions


def add_pages(app: FastAPI) -> None:
    app.state.sessions = Sessions(app.state.service.keys)
    for part in signing_in, lists, deciding, savings:
        app.include_router(part.router)
