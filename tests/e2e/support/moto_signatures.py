"""Lets moto verify a request that writes a space as %20, as the Rust SDK does and IAM allows.

moto checks a signature against the form as Python would write it, with + for a space. The tests
load this file into moto as sitecustomize.
"""

from urllib.parse import quote, urlencode

from moto.core.exceptions import SignatureDoesNotMatchError
from moto.iam.access_control import IAMRequest, IAMRequestBase


def check_either_spelling(self: IAMRequestBase) -> None:
    try:
        IAMRequestBase.check_signature(self)
    except SignatureDoesNotMatchError:
        self._body = urlencode(self._data, doseq=True, quote_via=quote).encode()
        IAMRequestBase.check_signature(self)


IAMRequest.check_signature = check_either_spelling  # type: ignore[method-assign]
