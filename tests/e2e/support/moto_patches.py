"""Two patches to moto. The tests load this file into it as sitecustomize.

moto checks a signature against the form as Python would write it, with + for a space. The Rust SDK
writes %20, which IAM allows.

moto answers each request on a thread of its own, but does not lock its tables, so a call can fail
with 500 while another adds a role.
"""

from threading import Lock
from typing import Any
from urllib.parse import quote, urlencode

from moto.core.exceptions import SignatureDoesNotMatchError
from moto.iam.access_control import IAMRequest, IAMRequestBase
from moto.moto_server.werkzeug_app import DomainDispatcherApplication

ANSWERING = Lock()
answer = DomainDispatcherApplication.__call__


def answer_in_turn(
    self: DomainDispatcherApplication, environ: dict[str, Any], start_response: Any
) -> Any:
    with ANSWERING:
        return answer(self, environ, start_response)


def check_either_spelling(self: IAMRequestBase) -> None:
    try:
        IAMRequestBase.check_signature(self)
    except SignatureDoesNotMatchError:
        self._body = urlencode(self._data, doseq=True, quote_via=quote).encode()
        IAMRequestBase.check_signature(self)


IAMRequest.check_signature = check_either_spelling  # type: ignore[method-assign]
DomainDispatcherApplication.__call__ = answer_in_turn  # type: ignore[method-assign]
