"""The `etcd` section."""

from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, ByteSize, Field, PlainValidator, model_validator

from .document import Section
from .fields import Address, CommaList, FilePath, Secret, parse_address


class Endpoint(NamedTuple):
    address: Address
    scheme: str  # empty when it was not given


def _parse_endpoint(value: object) -> Endpoint:
    scheme, _, rest = str(value).strip().rpartition("://")
    if scheme.lower() not in ("", "http", "https"):
        raise ValueError(f"the scheme {scheme!r} is not http or https")
    return Endpoint(parse_address(rest.rstrip("/")), scheme.lower())


def _check_prefix(prefix: str) -> str:
    if not 0 < len(prefix.rstrip("/").encode()) <= 256:
        raise ValueError("must be 1 to 256 bytes, such as /sluicegate/throttling")
    return prefix.rstrip("/")


Endpoints = Annotated[
    list[Annotated[Endpoint, PlainValidator(_parse_endpoint)]], CommaList, Field(min_length=1)
]


class EtcdTls(Section):
    ca: FilePath | None = None
    cert: FilePath | None = None
    key: FilePath | None = None

    @model_validator(mode="after")
    def _whole_identity(self) -> Self:
        if (self.cert is None) != (self.key is None):
            raise ValueError("`cert` and `key` go together")
        return self


class EtcdSettings(Section):
    endpoints: Endpoints | None = None
    prefix: Annotated[str, AfterValidator(_check_prefix)] = "/sluicegate/throttling"
    tls: EtcdTls | None = None
    user: str | None = None
    password: Secret | None = None
    budget: Annotated[ByteSize, Field(ge=2**20)] = ByteSize(2**30)
    compact: bool | None = None  # None: only where etcd holds no keys but ours

    @model_validator(mode="after")
    def _whole_login(self) -> Self:
        if (self.user is None) != (self.password is None):
            raise ValueError("`user` and `password` go together")
        return self
