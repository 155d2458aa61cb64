"""Texts that the user attests. They are cut into parts, and a question is asked of one part."""
