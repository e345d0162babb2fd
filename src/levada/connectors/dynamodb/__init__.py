from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from pydantic import Field

from levada.connectors.keyed import Finder, Keyed, Question
from levada.kit.fields import Secret
from levada.kit.job import Job
from levada.kit.options import Mistake

if TYPE_CHECKING:
    from levada.connectors.dynamodb.connection import Client


class DynamoDb(Keyed):
    """Amazon DynamoDB. It needs `levada[dynamodb]`. What is not given here is found as the AWS CLI finds it."""

    example = "dynamodb: {region: eu-west-1}"

    region: str | None = Field(None, description="Such as `eu-west-1`.")
    endpoint: str | None = Field(None, description="The URL of an emulator or a private endpoint.")
    profile: str | None = Field(None, description="A profile of the AWS configuration files.")
    access_key_id: str | None = Field(None, description="Goes with `secret_access_key`.")
    secret_access_key: Secret | None = Field(None, description="Goes with `access_key_id`.")
    session_token: Secret | None = Field(None, description="For temporary credentials.")
    consistent: bool = Field(False, description="Read the latest writes too, at twice the price.")
    batch_size: int = Field(100, ge=1, le=100, description="The most keys in one request.")

    def mistakes(self) -> Iterator[Mistake]:
        if bool(self.access_key_id) != bool(self.secret_access_key):
            yield Mistake("`access_key_id` and `secret_access_key` go together")

    def credential(self) -> str:
        return self.secret_access_key.get_secret_value() if self.secret_access_key else ""

    def client(self, job: Job) -> "Client":
        self.require_driver("boto3")
        from levada.connectors.dynamodb.connection import Client

        session = {
            "region_name": self.region,
            "profile_name": self.profile,
            "aws_access_key_id": self.access_key_id,
            "aws_secret_access_key": self.credential() or None,
            "aws_session_token": self.session_token.get_secret_value() if self.session_token else None,
        }
        return job.resources.shared(
            (Client, self.name), lambda: closing(Client(self.endpoint, self.timeout, self.concurrency, **session))
        )

    def finder(self, job: Job, question: Question) -> Finder:
        client = self.client(job)
        from levada.connectors.dynamodb.lookup import DynamoFinder

        return DynamoFinder(client, question, self.consistent)
