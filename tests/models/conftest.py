from support.tiny_models import bert, cache, gpt2  # noqa: F401
