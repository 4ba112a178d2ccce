"""Says why a request is not taken, in the terms of both HTTP and gRPC."""

from __future__ import annotations

from google.rpc import code_pb2, error_details_pb2, status_pb2

from crewtrace.text import encodable

RETRY_AFTER_S = 1

# Clients retry 429 and 503, and UNAVAILABLE. They drop the spans on anything else.
_CODES = {
    "undecodable": (400, code_pb2.INVALID_ARGUMENT),
    "unauthorized": (401, code_pb2.UNAUTHENTICATED),
    "cross_site": (403, code_pb2.PERMISSION_DENIED),
    "read_only": (403, code_pb2.PERMISSION_DENIED),
    "unknown_host": (403, code_pb2.PERMISSION_DENIED),
    "other_signal": (404, code_pb2.UNIMPLEMENTED),
    "wrong_method": (405, code_pb2.UNIMPLEMENTED),
    "too_large": (413, code_pb2.RESOURCE_EXHAUSTED),
    "unsupported_type": (415, code_pb2.INVALID_ARGUMENT),
    "overloaded": (429, code_pb2.UNAVAILABLE),
    "too_slow": (503, code_pb2.UNAVAILABLE),
    "backlog": (503, code_pb2.UNAVAILABLE),
    "cannot_write": (503, code_pb2.UNAVAILABLE),
}


class Refusal(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.http_status, self.grpc_code = _CODES[reason]
        self.is_retryable = self.grpc_code == code_pb2.UNAVAILABLE

    def status(self) -> status_pb2.Status:
        message = encodable(str(self))
        status = status_pb2.Status(code=self.grpc_code, message=message)
        if self.is_retryable:
            status.details.add().Pack(
                error_details_pb2.RetryInfo(retry_delay={"seconds": RETRY_AFTER_S})
            )
        return status
