"""The OpenAPI description as a page, with no script and nothing from elsewhere."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment

router = APIRouter(prefix="/kvmemory", include_in_schema=False)

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"
_PAGE = Environment(autoescape=True).from_string("""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>kvmemory's API</title>
<style>
  :root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
  body { max-width: 48rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
  h2 { font: 600 1rem ui-monospace, monospace; margin: 1.5rem 0 0; padding-top: 1rem; border-top: 1px solid #8884 }
  p, ul { margin: .4rem 0 }
</style>
{% macro prose(text) %}{% for part in text.split("`") -%}
  {% if loop.index is even %}<code>{{ part }}</code>{% else %}{{ part }}{% endif %}
{%- endfor %}{% endmacro %}
<h1>kvmemory {{ api.info.version }}</h1>
<p>{{ prose(api.info.description) }} This page is made from <a href="openapi.json">openapi.json</a>.</p>
{% for path, methods in api.paths.items() %}{% for method, route in methods.items() %}
<h2>{{ method | upper }} {{ path }}</h2>
<p>{{ prose(route.description or "") }}</p>
<ul>
{% for parameter in route.parameters if parameter.in == "query" %}
<li>In the query: <code>{{ parameter.name }}</code>. {{ parameter.description }}
{% endfor %}
{% for content in (route.requestBody or {}).get("content", {}).values() %}
{% for option in content.schema.anyOf or [content.schema] if "$ref" in option %}
{% set record = api.components.schemas[option["$ref"].split("/")[-1]] %}
{% for name in record.properties %}
<li>In the JSON body: <code>{{ name }}</code>{{ ", required" if name in record.required }}.
{% endfor %}{% endfor %}{% endfor %}
</ul>
{% endfor %}{% endfor %}
""")


@router.get("/docs")
def page(request: Request) -> HTMLResponse:
    return HTMLResponse(_PAGE.render(api=request.app.openapi()), headers={"content-security-policy": _POLICY})
