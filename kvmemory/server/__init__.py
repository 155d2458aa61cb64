"""The memory behind OpenAI's and Anthropic's APIs. Start at `app.py`."""
