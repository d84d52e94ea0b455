"""Runs as ACP sessions, for editors. The daemon imports this when the first one connects."""

import pydantic

# The SDK builds a validator for each of its 400 models as it is imported, which takes 23 MB. We use a few.
pydantic.BaseModel.model_config["defer_build"] = True
try:
    import acp.schema  # noqa: F401
finally:
    del pydantic.BaseModel.model_config["defer_build"]
