"""The options that say how a service may be called."""

import random
import re
from typing import Annotated

from pydantic import Field

from levada.kit.components import Resource
from levada.kit.fields import Duration, Parsed, seconds
from levada.kit.options import Options

_PERIODS = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hour": "h", "day": "d"}
_LONGEST_PAUSE = 30

Period = Annotated[Duration, Field(gt=0)]


class Rate(Parsed):
    title = "rate"

    def __init__(self, text: str) -> None:
        super().__init__(text)
        match = re.fullmatch(r"\s*([1-9][0-9]*)\s*/\s*([1-9][0-9]*)?([a-z]+)\s*", self.text)
        if not match or (unit := _PERIODS.get(match[3], match[3])) not in ("ms", "s", "m", "h", "d"):
            raise ValueError("expected a rate such as 50/s, 600/m or 100/10s")
        self.count, self.period = int(match[1]), seconds(f"{match[2] or 1}{unit}")


class Retry(Options):
    """When to stop trying a request that fails for a passing reason."""

    max_tries: int = Field(5, ge=1, description="The first try counts.")
    max_time: Period = Field(300, description="No try starts later than this after the first. Default: `5m`.")
    backoff: Period = Field(
        0.5, description="The longest first pause. Each later one doubles, up to 30s. Default: `500ms`."
    )

    def pause(self, tries: int) -> float:
        """Spread at random, so that requests that failed together do not return together."""
        longest = min(self.backoff * 2.0 ** min(tries - 1, 30), max(_LONGEST_PAUSE, self.backoff))
        return random.uniform(longest / 2, longest)


class Service(Resource):
    """A resource that steps send requests to."""

    timeout: Period = Field(30, description="For one try of one request. Default: `30s`.")
    retry: Retry = Field(default_factory=Retry, description="How often and how long to try.")
    concurrency: int = Field(16, ge=1, le=10_000, description="The most requests in flight, over all steps.")
    rate_limit: Rate | None = Field(
        None, description="The most requests in any one period, retries included, such as `50/s`."
    )
    batch_size: int = Field(1, ge=1, description="The most rows that one request asks about.")
    cache: Period | None = Field(None, description="How long later runs may use an answer, such as `30d`.")

    def credential(self) -> str:
        """The secret that the service asks for, if any. Answers that hold personal data are sealed with it."""
        return ""
