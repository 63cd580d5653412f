"""What the files in ~/.aws say, which obstore does not read."""

import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from batchwell.store.errors import MissingExtraError, OptionError
from batchwell.store.storage.local import full_path


def profile_config(options: Mapping[str, Any]) -> dict[str, Any]:
    """obstore's options for the profile in use, if there is one."""
    profile = options.get("profile")
    files = (
        os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"),
        os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
    )
    if not (profile or "AWS_PROFILE" in os.environ or any(full_path(f).is_file() for f in files)):
        return {}
    try:
        from botocore.session import Session  # type: ignore[import-untyped]
        from obstore.auth.boto3 import Boto3CredentialProvider
    except ImportError:
        raise MissingExtraError.of("cloud") from None
    session = Session(profile=profile)
    stated = session.get_scoped_config()
    config = {"endpoint": stated.get("endpoint_url")}
    if "region" in stated and not os.environ.keys() & {"AWS_REGION", "AWS_DEFAULT_REGION"}:
        config["region"] = stated["region"]
    unsigned = options.get("skip_signature", os.environ.get("AWS_SKIP_SIGNATURE"))
    if "access_key_id" not in options and str(unsigned).lower() not in ("true", "1"):
        if session.get_credentials() is None:
            raise OptionError("no AWS credentials were found")
        # botocore renews keys with ten minutes or more to spare.
        config["credential_provider"] = Boto3CredentialProvider(session, ttl=timedelta(minutes=9))
    return config
