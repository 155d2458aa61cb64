"""Models in llama.cpp's GGUF format, for the ordered engine.

`locating` and `ollama` find the files, and `header` and `model` open them. From those, `spec`, `weights` and `chat`
make what a checkpoint in the transformers format would have given.
"""
