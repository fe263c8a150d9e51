"""Every kind of thing that is stored or queued, by a name that stays the same if its class moves."""

from pkgutil import resolve_name
from typing import get_args

from nodewarden.backends.records import Record

_OTHERS = {
    "queue": """platforms.orders:Order runtime.serverless.work:Wake runtime.serverless.work:FinishProbes
        platforms.orders:Permit runtime.serverless.work:RenewPermits""",
    "notices": "notify.texts:Notice notify.outbox:_Deliveries",
    "agent": """runtime.agent.remote:Spooled runtime.agent.orders:Entry
        runtime.agent.permit:Kept runtime.agent.own_holds:OwnHold
        platforms.slurm.parallelcluster.log_follower:Position""",
    "slurm": """platforms.slurm.reruns:Rerun
        platforms.slurm.dependents:Waiter
        platforms.slurm.holds:Hold platforms.slurm.arrays:Array platforms.slurm.arrays:Watch
        platforms.slurm.probes:ProbedJob platforms.slurm.tasks:Run
        platforms.slurm.submissions:Submission platforms.slurm.lost_runs:LostRun
        platforms.slurm.failed_launches:FailedLaunch platforms.slurm.outputs:Filed""",
    "engine": "core.records.cancellations:Cancellations",
    "drill": "runtime.drills:Drill runtime.drills:Mark runtime.drills:Signal runtime.drills:Question",
    "permits": "runtime.serverless.permits:Asked",
    "vms": """platforms.vms.claims:Claim platforms.vms.members:Member platforms.vms.members:_Holders
        platforms.vms.members:_Listings platforms.vms.running:Activity platforms.vms.evidence:_Collection
        platforms.vms.running:_FirstStart""",
    "questions": "runtime.serverless.questions:Asked",
    "launches": "core.launches.records:BulkLaunch",
    "kubernetes": """platforms.kubernetes.instances:Instance platforms.kubernetes.taints:Hold
        platforms.kubernetes.tasks:Attempt platforms.kubernetes.tasks:_Number""",
    "polls": "platforms.poll_clock:_Polled",
    "ecs": "platforms.retries:Link platforms.aws_batch.reruns:RerunClaim core.records.tasks:Job",
    "azure-batch": """platforms.azure_batch.notes:JobNote platforms.azure_batch.notes:Refill
        platforms.azure_batch.notes:AccountNote platforms.azure_batch.notes:PoolNote""",
}
_RENAMED = {
    "notices Told": "notify.notifier:_Announced",
    "notices Teller": "notify.notifier:_SenderState",
    "deployment Run": "runtime.serverless.liveness:LastRun",
    "slurm LastFailure": "platforms.slurm.manager_retries:Unretried",
    "slurm Machine": "platforms.slurm.instances:Instance",
    "slurm Specimen": "platforms.slurm.kept_nodes:KeptNode",
    "ecs Collection": "platforms.aws_batch.evidence:_EvidenceRequest",
    "ecs Running": "platforms.remote_gate:_RunningProbe",
    "ecs Host": "platforms.aws_batch.notes:HostNote",
    "ecs Claim": "platforms.aws_batch.notes:EcsDrainClaim",
    "ecs Blockage": "platforms.aws_batch.notes:BlockedQueue",
    "ecs Failure": "platforms.aws_batch.resolver:_FailedJob",
    "ecs Lap": "platforms.aws_batch.poll:_Scan",
    "azure-batch Shard": "platforms.azure_batch.notes:NodeShard",
    "azure-batch Claim": "platforms.azure_batch.notes:DisableClaim",
    "azure-batch Rerun": "platforms.azure_batch.notes:Reactivation",
    "azure-batch Turn": "platforms.azure_batch.notes:NextAccount",
}

RECORDS = {f"record {kind.__struct_config__.tag}": kind for kind in get_args(Record)}
KINDS = RECORDS | {
    f"{group} {path.partition(':')[2].strip('_')}": resolve_name(f"nodewarden.{path}")
    for group, paths in _OTHERS.items()
    for path in paths.split()
}
KINDS |= {name: resolve_name(f"nodewarden.{path}") for name, path in _RENAMED.items()}
