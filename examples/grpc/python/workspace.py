"""Starts a workspace, creating it from an image if need be, and stops it again.

Usage: python workspace.py unix:///run/hostler/hostler.sock NAME IMAGE
"""

import sys
import uuid

import grpc
from google.protobuf.duration_pb2 import Duration
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

from hostler.v1.operation_pb2 import Disruption
from hostler.v1.service_pb2 import StartRequest, StopRequest
from hostler.v1.service_pb2_grpc import WorkspaceServiceStub
from hostler.v1.spec_pb2 import NetworkList, Spec


def start_and_stop(agent: WorkspaceServiceStub, name: str, image: str) -> None:
    # An empty list of networks means none. Left out, it would mean the host's default.
    spec = Spec(image=image, cpus=1, memory="512MiB", networks=NetworkList())

    plan = agent.Start(StartRequest(name=name, spec=spec, dry_run=True)).operation
    print("plan:", Disruption.Name(plan.disruption), [step.kind for step in plan.steps])

    # If the connection drops, sending the same request id again waits for the same operation.
    started = agent.Start(StartRequest(name=name, spec=spec, request_id=str(uuid.uuid4()))).operation
    print(started.summary)

    stopped = agent.Stop(StopRequest(name=name, timeout=Duration(seconds=60))).operation
    print("stopped by", stopped.targets[0].shutdown_method)


def explain(error: grpc.RpcError) -> str:
    """The agent's stable reason and its message. An error of the transport has no reason."""
    status = rpc_status.from_call(error) if isinstance(error, grpc.Call) else None
    info = ErrorInfo()
    if status is not None and any(detail.Unpack(info) for detail in status.details):
        return f"{info.reason}: {status.message}"
    return str(error)


def main() -> None:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    endpoint, name, image = sys.argv[1:]
    # This library would send the socket's path as the authority, which HTTP/2 does not allow.
    with grpc.insecure_channel(endpoint, options=[("grpc.default_authority", "localhost")]) as channel:
        try:
            start_and_stop(WorkspaceServiceStub(channel), name, image)
        except grpc.RpcError as error:
            sys.exit(explain(error))


if __name__ == "__main__":
    main()
