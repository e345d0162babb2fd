"""A DynamoDB client that makes each call once, and what its errors mean for a run."""

from typing import Any

import boto3  # type: ignore[import-untyped]
from botocore import exceptions  # type: ignore[import-untyped]
from botocore.config import Config  # type: ignore[import-untyped]

from levada.base.errors import Failure
from levada.calls.line import Again

_THROTTLED = ("ProvisionedThroughputExceededException", "RequestLimitExceeded", "ThrottlingException")


class Client:
    def __init__(self, endpoint: str | None, timeout: float, connections: int, **session: str | None) -> None:
        config = Config(
            retries={"total_max_attempts": 1},
            connect_timeout=timeout,
            read_timeout=timeout,
            max_pool_connections=connections,
        )
        try:
            self._client = boto3.Session(**session).client("dynamodb", endpoint_url=endpoint, config=config)
        except (exceptions.BotoCoreError, ValueError) as error:
            raise Failure(str(error)) from None
        self.endpoint: str = self._client.meta.endpoint_url

    def call(self, operation: str, **request: Any) -> Any:
        try:
            return getattr(self._client, operation)(**request)
        except exceptions.ClientError as error:
            code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"]["HTTPStatusCode"]
            if code in _THROTTLED or status == 429 or status >= 500:
                raise Again(f"DynamoDB answered {code}", sign="busy" if status < 500 else "fault") from None
            if code == "ResourceNotFoundException":
                table = request.get("TableName") or next(iter(request["RequestItems"]))
                raise Failure(f"there is no table `{table}` in {self._client.meta.region_name}") from None
            raise Failure(str(error)) from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.ChecksumError) as error:
            raise Again(str(error)) from None
        except exceptions.BotoCoreError as error:
            raise Failure(str(error)) from None

    def close(self) -> None:
        self._client.close()
