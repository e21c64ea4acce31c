import grpc
import pytest


def refusal(call, *args, **kwargs):
    """The status's name and details, for a call that must fail."""
    with pytest.raises(grpc.RpcError) as caught:
        call(*args, **kwargs)
    return caught.value.code().name, caught.value.details()
