"""The objects under one URL. Only this file knows the client, which finds the keys as the AWS tools do."""

from __future__ import annotations

import functools
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, unquote

from tune.core.credentials import without_secrets
from tune.core.errors import ConfigError, needing
from tune.storage.files import StorageError
from tune.storage.folder import plain_folder_name
from tune.storage.threads import AT_ONCE

IN_PARTS_FROM = 32 * 2**20
"""A file of this size travels in parts, several at once."""

_PARTS_AT_ONCE = 4
_UNFIT_FOR_A_KEY = re.compile(r"[%\x00-\x1f\x7f\udc80-\udcff]")
_ADVICE = {
    "NoCredentialsError": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE.",
    "NoSuchBucket": "Create the bucket, or check its name and AWS_ENDPOINT_URL.",
    "AccessDenied": "The keys must allow s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject.",
    "InvalidAccessKeyId": "Check the keys. For a store other than Amazon's, set AWS_ENDPOINT_URL.",
    "EndpointConnectionError": "Check the network and AWS_ENDPOINT_URL.",
}
_STALE_KEYS = ("NoCredentialsError", "ExpiredToken", "InvalidAccessKeyId", "InvalidToken")

_making_a_client = threading.Lock()


class BucketError(StorageError):
    """A request to the bucket has failed. It may succeed later."""


class NoSuchObjectError(StorageError):
    """The bucket has answered, and lacks what was asked for."""


@functools.lru_cache(maxsize=1)
def _client_for(*_process_and_settings: object) -> Any:
    with needing("An s3:// URL", "boto3", "boto3"):
        import boto3
        from botocore.config import Config
    config = Config(
        connect_timeout=10,
        read_timeout=30,
        retries={"mode": "standard", "total_max_attempts": 3},
        max_pool_connections=2 * AT_ONCE * _PARTS_AT_ONCE,
        # Many stores other than Amazon's refuse the newer checksums.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        return boto3.Session().client("s3", config=config)
    except ValueError as error:
        raise ConfigError(f"{without_secrets(str(error))}. AWS_ENDPOINT_URL begins with https://.") from None


def _code_of(error: Exception) -> str:
    cause = error.__context__ if type(error).__name__ == "S3UploadFailedError" else error
    return str((getattr(cause, "response", None) or {}).get("Error", {}).get("Code", type(cause).__name__))


class Bucket:
    """Takes names relative to a checked URL, from any thread. Each call can raise BucketError."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._bucket, _, folder = url.removeprefix("s3://").partition("/")
        self._prefix = folder and f"{folder}/"
        self._clients: dict[int, Any] = {}
        """By process. It stays as it was made, since an inline trial may set other keys for its own data."""

    def url_of(self, name: str) -> str:
        """As other tools would name it."""
        return f"s3://{self._bucket}/{self._key(name)}"

    def _key(self, name: str) -> str:
        return self._prefix + _UNFIT_FOR_A_KEY.sub(lambda found: quote(os.fsencode(found[0])), name)

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._key(name)}

    @contextmanager
    def _client(self, absent: str = "NoSuchKey") -> Iterator[Any]:
        """A bare 404 does not usually count as `absent`, since a proxy gives one during an outage."""
        try:
            if (client := self._clients.get(os.getpid())) is None:
                names = sorted(name for name in os.environ if name.startswith("AWS_"))
                with _making_a_client:
                    client = _client_for(os.getpid(), *((name, os.getenv(name)) for name in names))
                self._clients = {os.getpid(): client}
            yield client
        except Exception as error:
            if not type(error).__module__.startswith(("boto", "s3transfer", "urllib3")):
                raise
            if (code := _code_of(error)) == absent:
                raise NoSuchObjectError(f"{self.url} lacks an object that it should have.") from None
            if code in _STALE_KEYS:
                _client_for.cache_clear()  # The user may renew them in their file.
                self._clients = {}
            cause = without_secrets(str(error)).rstrip(".")
            raise BucketError(f"Cannot use {self.url}: {cause}. {_ADVICE.get(code, '')}".strip()) from None

    @contextmanager
    def opened(self, name: str) -> Iterator[IO[bytes]]:
        """To read from its start. Raises NoSuchObjectError."""
        with self._client() as client, closing(client.get_object(**self._at(name))["Body"]) as body:
            yield body

    def age_of(self, name: str) -> float:
        """The seconds since it was written, by the store's clock alone. Raises NoSuchObjectError."""
        from email.utils import parsedate_to_datetime

        with self._client(absent="404") as client:
            found = client.head_object(**self._at(name))
        now = parsedate_to_datetime(found["ResponseMetadata"]["HTTPHeaders"]["date"])
        return float((now - found["LastModified"]).total_seconds())

    def create(self, name: str, file: IO[bytes]) -> bool:
        """False if it exists, and then it stays as it is."""
        file.seek(0)
        with self._client() as client:
            try:
                client.put_object(**self._at(name), Body=file, IfNoneMatch="*")
            except client.exceptions.ClientError as error:
                if _code_of(error) != "PreconditionFailed":
                    raise
                return False
        return True

    def put(self, name: str, content: bytes) -> None:
        """Creates or replaces it."""
        with self._client() as client:
            client.put_object(**self._at(name), Body=content)

    def upload(self, path: str, name: str, check: Callable[[], None]) -> None:
        """As `put`, from a file of any size. `check` can raise, to end a long transfer."""
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size < IN_PARTS_FROM:
                self.put(name, file.read())  # One reading, since a log may grow.
                return
        with self._client() as client:
            client.upload_file(path, **self._at(name), **_in_parts(check))

    def download(self, name: str, size: int, path: str, check: Callable[[], None]) -> None:
        """Into a new file. Raises NoSuchObjectError."""
        with self.opened(name) as body:
            if size < IN_PARTS_FROM:
                Path(path).write_bytes(body.read())
                return
        with self._client() as client:
            client.download_file(**self._at(name), Filename=path, **_in_parts(check))

    def delete(self, name: str) -> None:
        """Whether it exists or not."""
        with self._client() as client:
            client.delete_object(**self._at(name))

    def sizes(self, start: str) -> dict[str, int]:
        """Of the objects whose names begin so. One whose name would lead out of a folder is left out."""
        found = {self._name(each["Key"]): each["Size"] for each in self._listed("Contents", self._key(start))}
        return {
            name: size
            for name, size in found.items()
            if "\0" not in name and not {"", ".", ".."} & set(name.removesuffix("/").split("/"))
        }

    def folders(self, start: str = "") -> list[str]:
        """The names of those directly under the URL that begin so."""
        found = self._listed("CommonPrefixes", self._prefix + start, Delimiter="/")
        names = [each["Prefix"].removeprefix(self._prefix)[:-1] for each in found]
        return [name for name in names if name and name == plain_folder_name(name)]

    def _listed(self, part: str, prefix: str, **how: str) -> list[Any]:
        with self._client() as client:
            lister = client.get_paginator("list_objects_v2")
            pages = lister.paginate(Bucket=self._bucket, Prefix=prefix, **how)
            return [each for page in pages for each in page.get(part, ())]

    def _name(self, key: str) -> str:
        return unquote(key.removeprefix(self._prefix), errors="surrogateescape")


def _in_parts(check: Callable[[], None]) -> dict[str, Any]:
    from boto3.s3.transfer import TransferConfig

    config = TransferConfig(
        IN_PARTS_FROM, _PARTS_AT_ONCE, IN_PARTS_FROM // 2, preferred_transfer_client="classic"
    )
    return {"Config": config, "Callback": lambda _: check()}
