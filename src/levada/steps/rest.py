from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, Field

from levada.base.arrays import put
from levada.calls.line import Refused
from levada.calls.unanswered import check_unanswered
from levada.connectors.rest import RestResource
from levada.connectors.rest.fetch import Answer, Fetcher, Pairing
from levada.connectors.rest.pairing import JsonPath
from levada.connectors.rest.part import Part, structure
from levada.connectors.rest.request import Blueprint, HeaderName
from levada.kit.batch import Scope
from levada.kit.components import Step
from levada.kit.expression import Expression
from levada.kit.named import Named
from levada.kit.options import Mistake
from levada.kit.rows import Chunks, Errors
from levada.types.json import as_json
from levada.types.names import TEXT

Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"]
Fields = dict[str, Part | list[Part] | None]
_CHUNK_ROWS, _FIRST_ROWS, _CHUNK_BYTES = 2048, 64, 16_000_000


class Rest(Step):
    """Asks an API about each row, and puts the answer in a JSON column. Rows keep their order.

    Identical requests are sent once, and answers are stored as they arrive, so a run that is taken up again does
    not pay for them twice. Templates see `row`, or `rows` if the resource has a `batch_size`.
    """

    example = """
        rest:
          resource: geocoder
          path: /json
          query: {address: "{{ row.address }}"}
    """
    skips_removals = True

    resource: Annotated[RestResource, Named("a `rest` resource")] = Field(description="The API.")
    method: Annotated[Method, BeforeValidator(lambda name: str(name).upper())] = Field("GET", description="Of HTTP.")
    path: Part = Field("", validate_default=True, description="Added to `base_url`. Values are escaped.")
    query: Fields = Field({}, description="A null is left out, and a list repeats the parameter.")
    headers: dict[HeaderName, Part] = Field({}, description="A null is left out.")
    body: Annotated[Any, BeforeValidator(structure)] = Field(
        None, description="A structure, sent as JSON. A leaf that is one expression keeps its type."
    )
    form: Fields = Field({}, description="Fields sent as a form, instead of `body`.")
    into: str = Field("response", min_length=1, description="The column for the answer.")
    status: Expression | None = Field(
        None,
        description="Over `response` and `http_status`, giving `ok`, `empty`, `retry`, `reject` or `abort`. "
        "Default, and where it gives null: 2xx is ok; 408, 429 and 5xx retry; 401 and 403 abort; the rest reject.",
    )
    split: JsonPath | None = Field(None, description="Where the answer to a batch has its list. Default: `$`.")
    match: dict[str, JsonPath] = Field(
        {}, description="For each key column, its path in an item of that list. Default: pair them by position."
    )

    def mistakes(self) -> Iterator[Mistake]:
        if self.body is not None and self.form:
            yield Mistake("give either `body` or `form`", "form")
        if (self.body is not None or self.form) and "method" not in self.model_fields_set:
            yield Mistake("a request with a body needs a `method`, such as POST", "form" if self.form else "body")
        if isinstance(self.body, Part) and not self.body.is_expression:
            yield Mistake('write the body as a structure, such as {text: "{{ row.text }}"}, and not as text', "body")
        if "://" in self.path.text.partition("?")[0]:
            yield Mistake("`path` is added to the resource's `base_url`, and cannot name a host", "path")
        if self.resource.batch_size > 1 and any(part.sees_one_row for part in self._blueprint().parts()):
            yield Mistake(f"`{self.resource.name}` has a `batch_size`, so templates see `rows`, not `row`", "resource")

    def cut(self, chunks: Chunks, scope: Scope) -> Chunks:
        for rows in chunks:
            yield rows.slice(0, start := self._rows_at_once(scope))
            while start < rows.num_rows:
                yield rows.slice(start, count := self._rows_at_once(scope))
                start += count

    def _rows_at_once(self, scope: Scope) -> int:
        """Few where answers are large, but enough to use the concurrency. Batches are always cut alike."""
        api, resources = self.resource, scope.job.resources
        if api.batch_size > 1:
            return api.batch_size * max(_CHUNK_ROWS // api.batch_size, api.concurrency)
        size = resources.usage[api.name].answer_bytes or resources.dry
        return max(min(int(_CHUNK_BYTES / size), _CHUNK_ROWS) if size else _FIRST_ROWS, 2 * api.concurrency)

    def run(self, chunks: Chunks, scope: Scope) -> Chunks:
        is_batched = self.resource.batch_size > 1 or self.split or self.match
        pairing = Pairing(self.split or JsonPath("$"), self.match) if is_batched else None
        blueprint = self._blueprint()
        complete = (scope.known(rows, blueprint.reads(rows, list(self.match))) for rows in chunks)
        for rows, answers in Fetcher(self.resource, blueprint, self.status, pairing, scope).run(complete):
            yield self._answered(rows, answers, scope)

    def writes(self) -> list[str]:
        return [self.into]

    def _blueprint(self) -> Blueprint:
        return Blueprint(self.resource.base_url, self.method, self.path, self.query, self.headers, self.body, self.form)

    def _answered(self, rows: pa.Table, answers: list[Answer], scope: Scope) -> pa.Table:
        values = as_json(
            pa.array([(answer or None) if isinstance(answer, bytes) else None for answer in answers], TEXT)
        )
        if answers:  # the larger steps count for more, where several use the resource
            usage = scope.job.resources.usage[self.resource.name]
            usage.answer_bytes = max(values.nbytes / len(answers), usage.answer_bytes * 0.9)
        faults = defaultdict[str, dict[int, str | None]](dict)
        for index, answer in enumerate(answers):
            if isinstance(answer, Refused):
                faults[answer.reason][index] = answer.detail
        places = pa.arange(0, len(answers))
        for reason, details in faults.items():
            errors = Errors(pc.is_in(places, pa.array(details.keys())), reason, pa.array(details.values(), TEXT))
            rows, places = check_unanswered(rows, places, errors, scope)
        return put(rows, self.into, values.take(places) if faults else values)
