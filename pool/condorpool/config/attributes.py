"""The attributes that policies name: those that ads have here, and those that they never will."""

import re
from typing import Final

_SLOT: Final = """
    Activity AccountingGroup Arch ClaimId ClockDay ClockMin ConcurrencyLimits CondorLoadAvg
    CondorPoolVersion CondorVersion ConfigGeneration ConsoleIdle Cpus CpusUsage CredentialDigest
    CurrentRank CurrentTime DaemonCoreDutyCycle DaemonStartTime DetectedCpus DetectedMemory Disk
    DiskUsage DynamicSlot EnteredCurrentActivity EnteredCurrentState FileSystemDomain GPUs
    HasFileTransfer HasFileTransferPluginMethods HasSelfCheckpointTransfers ImageSize JobId
    JobIsolation JobStart KeyboardIdle LastHeardFrom LoadAvg Machine MachineMaxVacateTime
    MachineResources MaxJobRetirementTime Memory MemoryUsage Microarch MyAddress MyType Name
    NumClaims NumDynamicSlots NumJobs PartitionableSlot Rank RecentDaemonCoreDutyCycle RemoteGroup
    RemoteOwner RemoteScheddName RemoteSysCpu RemoteUser RemoteUserCpu Requirements ResidentSetSize
    SlotID SlotType SlotTypeID SlotWeight Start State TargetType TotalClaimRunTime
    TotalCondorLoadAvg TotalCpus TotalDisk TotalGPUs TotalJobRunTime TotalLoadAvg TotalMemory
    UidDomain WithinResourceLimits WorkerGroup WorkerInstance WorkerProblem
    AcceptsImageAndOwner HasContainer HasDocker HasDockerURL HasSandboxImage HasSIF HasSingularity
    DockerOfflineReason DockerVersion SingularityOfflineReason SingularityVersion
    WorkerImage WorkerMemoryPerCpu WorkerOwner HasRemoteIwd SharedVolumes
    HasDirectTransfers HasJobDeferral HasJobTransferPlugins
    ClientMachine CondorPlatform CpuCacheSize CpuFamily CpuModelNumber DetectedDisk DSlotId
    GlobalJobId HasIOProxy HasReconnect MyCurrentTime ParentSlotId StartdIpAddr TotalSlots
"""
_SLOT_FAMILIES: Final = (
    r"(?i)assigned|available|consumption|drain|gpus_|has_|opsys|totalslot|utsname"
)

_JOB: Final = """
    AccountingGroup AcctGroup AcctGroupUser Args Arguments ClusterId Cmd CommittedTime CpusUsage
    DAGManJobId DiskUsage DiskUsage_RAW EnteredCurrentStatus ExitBySignal ExitCode ExitSignal
    HoldReason HoldReasonCode HoldReasonSubCode ImageSize ImageSize_RAW Iwd JobBatchName
    JobCurrentStartDate JobCurrentStartExecutingDate JobPrio JobStartDate JobState JobStatus
    JobUniverse MemoryUsage NiceUser NumHolds NumJobCompletions NumJobStarts NumShadowStarts Owner
    ProcId ProjectName QDate RemoteHost RemoteSysCpu RemoteUserCpu RemoteWallClockTime RequestCpus
    RequestDisk RequestGPUs RequestMemory ResidentSetSize ResidentSetSize_RAW User
"""

_NEVER: Final = """
    AvailSince AvailTime AvailTimeEstimate CanHibernate ChildCpus ChildMemory ChildRemoteUser
    ChildState CpuBusyTime CpuBusyValue CpuIsBusy CpuModel
    ExpectedMachineGracefulDrainingBadput ExpectedMachineQuickDrainingBadput GPUsAverageUsage
    GPUsMemoryUsage GPUsUsage HasJava HasVM HibernationState
    IsWakeOnLanEnabled JavaVersion KFlops LastBenchmark LastCheckpointPlatform
    LastPeriodicCheckpoint Mips MonitorSelfAge MonitorSelfCPUUsage
    MonitorSelfImageSize NumUsers PreemptingOwner PreemptingRank PreemptingUser
    ProportionalSetSizeKb RecentJobPreemptions RecentJobStarts RetirementTimeRemaining
    TotalClaimSuspendTime TotalJobSuspendTime
    TotalTimeClaimedBusy TotalTimeClaimedIdle TotalTimeOwnerIdle TotalTimeUnclaimedIdle
    TotalVirtualMemory VirtualMachineID VirtualMemory VM_Type X509UserProxyFirstFQAN
    X509UserProxyFQAN X509UserProxySubject X509UserProxyVOName AuthTokenIssuer AuthTokenSubject
    AutoClusterId BlockReadKbytes BlockReadBytes BlockReads BlockWriteKbytes BlockWriteBytes
    BlockWrites RecentBlockReadKbytes RecentBlockReads RecentBlockWriteKbytes RecentBlockWrites
    ExitReason IOWait ScratchDirFileCount TransferInputStats TransferOutputStats
    LastJobLeaseRenewal ChildAccountingGroup ChildActivity ChildCurrentRank ChildDisk
    ChildEnteredCurrentState ChildGPUs ChildName ChildRemoteOwner ChildRetirementTimeRemaining
    JobPreemptions JobRankPreemptions JobStarts JobUserPrioPreemptions MonitorSelfResidentSetSize
    TotalTimeClaimedRetiring TotalTimeClaimedSuspended TotalTimeMatchedIdle
    TotalTimePreemptingKilling TotalTimePreemptingVacating TotalTimeUnclaimedBenchmarking
"""

SLOT_ATTRIBUTES: Final = {name.lower(): name for name in _SLOT.split()}
JOB_ATTRIBUTES: Final = {name.lower(): name for name in _JOB.split()}
"""Those that policies commonly name. A job may have any other."""
NEVER_SET: Final = frozenset(_NEVER.lower().split())
"""HTCondor's daemons set these, and ours do not."""


def is_of_slots(name: str) -> bool:
    """Whether a worker sets this attribute by itself."""
    known = name.lower() in SLOT_ATTRIBUTES or re.match(_SLOT_FAMILIES, name)
    return bool(known) and name.lower() not in NEVER_SET
