"""The one table of what a job's log can say: how each line looks, what it means, and its fix.

The first row that matches a line counts, so the specific ones come first. Settings and other packs
add rows, which are tried before these.
"""

from trace_lint import LogMessage

_N = r"\d{1,18}"
_GROUP = (
    r"\[PG (?:ID \d+ PG GUID )?(?P<group>\w{1,64}) ?(?:\((?P<description>[^)]{0,200})\))? ?"
    rf"Rank (?P<member>{_N})\]"
)
_CAUGHT = (
    rf"\[Rank (?P<member>{_N})\] Watchdog caught collective operation timeout: WorkNCCL\("
    rf"(?:SeqNum=(?P<seq>{_N}), )?OpType=(?P<op>\w{{1,60}})(?=[,)])"
    rf"(?:, NumelIn=(?P<inputs>{_N})\d*, NumelOut=(?P<outputs>{_N})\d*(?=[,)]))?"
    rf"(?:.{{0,200}}?Timeout\(ms\)=(?P<timeout>{_N})\) ran for (?P<waited>{_N}))?"
    r"(?:[^\[]{0,60}(?P<folded>\[repeated))?"
)
_EXIT = r"(?P<code>-?\d{1,10})"
_NCCL_DEBUG = "rerun with `NCCL_DEBUG=INFO`"

# Lines that look like failures, and are none.

HARMLESS = LogMessage(
    name="harmless",
    role="harmless",
    marks=(
        "torchelastic/agent/terminal_state",
        "has failed to send a keep-alive",
        "has failed to shutdown the rendezvous",
        'Failed to check the "should dump" flag',
        "raised the following async exception",
        # vLLM ends its workers so.
        "died, exit code: -15",
    ),
)

# Waits: a rank gave up on others.

ABORT = LogMessage(
    name="timeout-abort",
    role="wait",
    marks=("Watchdog caught collective",),
    pattern=rf"(?:{_GROUP.replace('?P<member>', '')} [\w ]{{0,60}})?"
    rf"(?:exception:|what\(\):|Error:|failure was:) +{_CAUGHT}",
    fatal=True,
)
TIMEOUT = LogMessage(
    name="timeout", role="wait", marks=("Watchdog caught collective",), pattern=_CAUGHT, fatal=True
)
COUNTERS = LogMessage(
    name="timeout-counters",
    role="fact",
    marks=("Timeout at NCCL work", "detected by watchdog at work"),
    pattern=rf"{_GROUP}.{{0,80}}?(?:NCCL work|at work(?: sequence id)?): (?P<seq>{_N})"
    rf".{{0,40}}?last enqueued (?:NCCL )?work: (?P<enqueued>{_N})",
)
STACK = LogMessage(
    name="timeout-stack", role="fact", marks=("Stack trace of the failed collective:",)
)
DUMP_SIGNAL = LogMessage(
    name="dump-signal",
    role="wait",
    marks=("Received a dump signal", "Received a timeout signal", "Received a global"),
    pattern=rf"{_GROUP} Received a (?:.{{0,80}}?from +rank (?P<sender>{_N}))?.{{0,300}}?"
    rf"Last enqueued NCCL work: (?P<enqueued>-?{_N}),"
    rf" last completed NCCL work: (?P<completed>-?{_N})",
    fatal=True,
)
STUCK_WATCHDOG = LogMessage(
    name="stuck-watchdog",
    role="wait",
    marks=(
        "watchdog got stuck",
        "Heartbeat monitor timed out",
        "ProcessGroupNCCL watchdog hang",
        "detected no heartbeat",
    ),
    pattern=rf"Rank (?P<member>{_N})\]",
    fatal=True,
)
NCCL2_TIMEOUT = LogMessage(
    name="nccl2-timeout",
    role="wait",
    marks=("Operation timed out after", "Aborting process"),
    pattern=rf"\[TC\]\[rank=(?P<member>{_N})\](?:\[name=(?P<group>[^\]]{{1,64}})\])? "
    rf"(?:Operation timed out after (?P<waited>{_N})|Aborting process .{{0,20}}due to timeout)",
    fatal=True,
)
GLOO_TIMEOUT = LogMessage(
    name="gloo-timeout",
    role="wait",
    marks=("Timed out waiting",),
    pattern=rf"Timed out waiting (?P<waited>{_N})ms for (?:send|recv) operation",
)
BARRIER = LogMessage(
    name="monitored-barrier",
    role="wait",
    marks=("failed to pass monitoredBarrier",),
    pattern=r"Ranks? (?P<awaited>\d[\d, ]{0,300}) failed to pass",
    title="failed to pass `monitored_barrier`",
)
#: After a gather that failed, every count reads as 0.
NO_PARAMETERS = LogMessage(
    name="no-parameters",
    role="wait",
    marks=("has inconsistent 0 params",),
    pattern=rf"Rank (?P<member>{_N}) has",
    fatal=True,
)
OTHER_TIMEOUT = LogMessage(
    name="other-timeout",
    role="wait",
    marks=(
        "Watchdog caught collective",
        "NCCL operation timed out",
        "successfully reached monitoredBarrier",
        "Caught collective operation timeout",
    ),
    fatal=True,
)
#: What a watchdog prints after a timeout or an error. An excerpt may hold nothing else.
AFTERMATH = LogMessage(
    name="watchdog-aftermath",
    role="wait",
    marks=(
        "NCCL operations have failed or timed out",
        "taking the entire process down",
        "Exception raised from checkTimeout",
        "Observed flight recorder dump signal",
        "due to collective timeout or exception",
    ),
    echo=True,
)

# Ranks that disagree.

OTHER_MODEL = LogMessage(
    name="other-model",
    role="mismatch",
    marks=("DDP expects same model",),
    pattern=rf"Rank (?P<member>{_N}) has (?P<own>{_N} params), while rank (?P<peer>{_N}) has"
    rf" inconsistent (?P<theirs>{_N} params)",
    title="DDP's check of the model",
    hint="build the same model on every rank: look for a layer, or a `requires_grad`, that"
    " depends on the rank, its data or a file that only some nodes have",
)
#: A rank's account of its peer can be garbage, so only that of itself is kept.
FINGERPRINT = LogMessage(
    name="fingerprint",
    role="mismatch",
    marks=("Detected mismatch between collectives",),
    pattern=rf"Rank (?P<member>{_N}) is running (?:inconsistent )?collective: "
    r"CollectiveFingerPrint\((?:SequenceNumber=(?P<count>\d+),? ?)?"
    r"(?P<own>OpType=\w+(?:, TensorShape=\[[\d, ]*\])?"
    rf"(?:, TensorDtypes=\w+)?)(?:.{{0,600}}?but Rank (?P<peer>{_N}) is)?",
    title="the check of `TORCH_DISTRIBUTED_DEBUG=DETAIL`",
    hint="the code diverged: look before that call for a branch, an early exit or a caught"
    " exception that depends on the rank or its data, and make every rank take it alike",
)

# The job was stopped.

_RESUME = "save checkpoints, and resume from the last"
TIME_LIMIT = LogMessage(
    name="time-limit",
    role="stop",
    marks=("DUE TO TIME LIMIT", "job killed: walltime", "TERM_RUNLIMIT"),
    fatal=True,
    title="was stopped at its time limit",
    hint="ask for more time, or save a checkpoint on `#SBATCH --signal=USR1@300` and requeue. If"
    " the output had ceased long before, the job hung: shorten the process group's `timeout=`",
)
NODE_FAILURE = LogMessage(
    name="node-failure",
    role="stop",
    marks=("DUE TO NODE FAILURE", "Node failure on"),
    fatal=True,
    title="was stopped because a node failed",
    hint=f"`sacct -j JOB -o nodelist,state` and `sinfo -R` name the node: exclude it, {_RESUME}",
)
PREEMPTED = LogMessage(
    name="preempted",
    role="stop",
    marks=("DUE TO PREEMPTION", "DUE TO JOB REQUEUE", "TERM_PREEMPT"),
    fatal=True,
    title="was preempted or requeued by the scheduler",
    hint=f"submit with `--requeue`, {_RESUME}",
)
CANCELLED = LogMessage(
    name="cancelled",
    role="stop",
    marks=("CANCELLED AT", "TERM_OWNER:"),
    pattern=r"\*\*\* JOB \S+ ON \S+ CANCELLED|TERM_OWNER",
    fatal=True,
    title="was cancelled",
    hint="`sacct -j JOB -o state%30` shows who cancelled it. If that was because it hung, rerun"
    " with a shorter `timeout=` for the process group, so that the log says where",
)
#: srun also says so in a job that is ending.
NO_STEP = LogMessage(
    name="no-step",
    role="stop",
    marks=(
        "error: Unable to create step", "error: Unable to allocate resources",
        "error: Application launch failed",
    ),
    echo=True,
    fatal=True,
    title="could not be started by Slurm",
    hint="check that `srun` asks for no more than the job was given. If it does not, submit again,"
    " and exclude any node that the lines around that one name",
)  # fmt: skip
HANGUP = LogMessage(
    name="hangup",
    role="stop",
    marks=("death signal", "got signal: ", "killed by signal: Hangup"),
    pattern=r"Received (?:1|\S*SIGHUP) death|got signal: 1\b|signal: Hangup",
    fatal=True,
    title="was stopped by SIGHUP, as when its terminal closes",
    hint="start it under tmux, `setsid` or a scheduler. `nohup` is not enough, since torchrun"
    " handles SIGHUP itself",
)
INTERRUPTED = LogMessage(
    name="interrupted",
    role="stop",
    marks=("KeyboardInterrupt", "death signal", "got signal: ", "process received SIGINT"),
    pattern=r"^\W*KeyboardInterrupt|Received (?:2|\S*SIGINT) death|got signal: 2\b|received SIGINT",
    fatal=True,
    title="was interrupted by SIGINT, as by Ctrl-C",
    hint="nothing failed before that. If you interrupted it because it hung, the frames above"
    " each `KeyboardInterrupt` show where the ranks were",
)
#: Launchers and Slurm also send it to clean up after a failure.
TERMINATED = LogMessage(
    name="terminated",
    role="stop",
    marks=(
        "death signal",
        "got signal: ",
        "CANCELLED AT",
        "killed by signal: Term",
        "Terminated",
        "process received SIGTERM",
    ),
    pattern=r"Received \S+ death|Process \d+ got signal|\*\*\* STEP |signal: Term"
    r"|received SIGTERM|^Terminated\s*$",
    echo=True,
    fatal=True,
    title="was stopped from outside, by SIGTERM",
    hint="find who sent it: a user, the scheduler or Kubernetes. They also send it when another"
    " node of the job has failed, so add the other nodes' logs if there are any",
)

# A rank failed.

ABSURD_SIZE = LogMessage(
    name="absurd-size",
    marks=("allocate more than 1EB",),
    echo=True,
    title="asked for more than an exabyte of GPU memory",
    hint="that size is garbage, read from a collective that was aborted or that the ranks did not"
    " agree on: rerun with `TORCH_DISTRIBUTED_DEBUG=DETAIL`",
)
GPU_TAKEN = LogMessage(
    name="gpu-taken",
    marks=("out of memory. Tried to",),
    pattern=r"(?:; |allocated memory )[\d.]+ (?:[KM]iB|bytes) (?:already|is) allocated.{0,400}"
    r"|total capacity; 0 bytes already",
    title="ran out of GPU memory while holding little of it",
    hint="unless that one tensor is too large, other processes hold the GPU: look at `nvidia-smi`,"
    " and call `torch.cuda.set_device(local_rank)` before anything else, and `torch.load` with"
    " `map_location`",
)
GPU_MEMORY = LogMessage(
    name="gpu-memory",
    marks=(
        "CUDA out of memory", "HIP out of memory", "XPU out of memory", "NPU out of memory",
        "error: out of memory", "failure 2 'out of memory'", "failure 'out of memory'",
        "STATUS_ALLOC_FAILED",
    ),
    pattern=r"(?:out of memory|ALLOC_FAILED)(?:\. Tried to allocate .{1,20}?GPU (?P<device>\d+))?",
    title="ran out of GPU memory",
    hint="lower the batch size or the sequence length, checkpoint activations, or shard the model."
    " If much is reserved but unallocated, set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`",
)  # fmt: skip
_MORE_RAM = (
    "ask for more host memory, use fewer loader workers, and load the weights once for each node"
    " rather than on every rank"
)
HOST_MEMORY = LogMessage(
    name="host-memory",
    marks=(
        "oom_kill event", "oom-kill event", "OOMKilled", "TERM_MEMLIMIT", "Exceeded job memory",
        "exceeded memory limit (", "exceeded virtual memory limit (", "job killed: mem",
        "job killed: vmem",
    ),
    fatal=True,
    title="was killed for using too much host memory",
    hint=_MORE_RAM,
)  # fmt: skip
HOST_ALLOCATION = LogMessage(
    name="host-allocation",
    marks=("Cannot allocate memory", "can't allocate memory", "node running low on memory"),
    pattern=r"Error",
    title="ran out of host memory",
    hint=_MORE_RAM,
)
SHARED_MEMORY = LogMessage(
    name="shared-memory",
    marks=(
        "killed by signal: Bus error",
        "insufficient shared memory",
        "while creating shared memory",
    ),
    title="ran out of shared memory",
    hint="enlarge `/dev/shm`, as with Docker's `--shm-size` or `--ipc=host`",
)
LOADER_WORKER = LogMessage(
    name="loader-worker",
    marks=("DataLoader worker (pid", "encountered in worker."),
    title="lost a worker of its DataLoader",
    hint="a worker that is killed has usually run out of host memory: ask for more, or use fewer"
    " workers. With `num_workers=0`, a crash shows its own traceback",
)
HARDWARE = LogMessage(
    name="gpu-hardware",
    marks=(
        "uncorrectable ECC error", "uncorrectable NVLink error", "HW Exception by GPU",
        "fallen off the bus", "Invalid access of peer GPU memory",
    ),
    title="met a fault in its GPU",
    hint="rerun without that host, and have it checked: `dmesg | grep Xid` there shows the fault",
)  # fmt: skip
BAD_ACCESS = LogMessage(
    name="bad-access",
    marks=(
        "illegal memory access", "device-side assert triggered", "error: misaligned address",
        "unspecified launch failure", "an illegal instruction was", "Memory access fault by GPU",
        "], thread: [",
    ),
    title="ran a GPU kernel that failed",
    hint="kernels run asynchronously, so the stack is seldom the guilty one: rerun with"
    " `CUDA_LAUNCH_BLOCKING=1`, and check indices, labels and sequence lengths. If it recurs on"
    " one host only, suspect its GPU",
)  # fmt: skip
NO_SUCH_GPU = LogMessage(
    name="no-such-gpu",
    marks=("invalid device ordinal",),
    title="asked for a GPU that the node does not have",
    hint="choose the device by `LOCAL_RANK`, not by the global rank, and start no more ranks on a"
    " node than `CUDA_VISIBLE_DEVICES` lists",
)
UNUSED_PARAMETERS = LogMessage(
    name="unused-parameters",
    marks=("Expected to have finished reduction",),
    title="left parameters without a gradient under DDP",
    hint="use every parameter in the loss, freeze the others, or pass"
    " `find_unused_parameters=True`. `TORCH_DISTRIBUTED_DEBUG=INFO` names them",
)
DISK_FULL = LogMessage(
    name="disk-full",
    marks=("No space left on device", "Disk quota exceeded"),
    title="could not write a file",
    hint="free some space, or write checkpoints and caches to another file system",
)
IMPORT = LogMessage(
    name="import",
    marks=("ImportError", "ModuleNotFoundError"),
    pattern=r"^\W*(?:Import|ModuleNotFound)Error",
    hint="run the job in the environment that has this module, in the version that the code needs,"
    " on every node",
)
COMMAND_LINE = LogMessage(
    name="command-line",
    marks=(": error: ", ": can't open file ", "│ Unrecognized options"),
    pattern=r"(?:\.py|torchrun|deepspeed): error: (?:argument |unrecognized |the following |ambig)"
    r"|python[\d.]*: can't open file|│ Unrecognized options",
    fatal=True,
    title="was started with a wrong command line",
    hint="mend the command, and look in the script that starts it for a variable that is empty",
)
_PROGRAM = r"(?:\S*/)?(?:python[\d.]*|torchrun|deepspeed|accelerate|mpirun|mpiexec|srun)"
#: Sound jobs often lack `module` or `conda`, so only the programs that run a job count.
NO_PROGRAM = LogMessage(
    name="no-program",
    marks=(
        ": not found", "command not found", ": No such file or directory", ": Permission denied",
        ": No module named", "while finding module", "while loading shared libraries",
        "symbol lookup error",
    ),
    pattern=rf"(?:^|: ){_PROGRAM}: (?:(?:command )?not found|No such file|Permission denied"
    r"|No module named|[Ee]rror while (?:finding|loading)|symbol lookup)|execve\(\): ",
    title="could not be started",
    hint="activate the job's environment in the script that starts it, and check that every node"
    " can see that environment",
)  # fmt: skip
NO_CONTAINER = LogMessage(
    name="no-container",
    marks=(
        "docker: Error response from daemon",
        "pyxis: couldn't start container",
        "container creation failed: ",
    ),
    title="could not start its container",
    hint="check that the image, and every path that is mounted, exists on that node, and that its"
    " container runtime can reach the GPUs",
)
SHELL_ERROR = LogMessage(
    name="shell-error",
    marks=(": unbound variable", ": syntax error"),
    pattern=r": line \d+: (?:\S+: unbound variable|syntax error(?: near|: unexpected))",
    title="met an error in its shell script",
    hint="mend that line of the script, or supply the variable or the path that it needs",
)
#: Scripts often go on after this, so it counts only as the last word of a job that never began.
BAD_PATH = LogMessage(
    name="bad-path",
    role="fact",
    marks=(": No such file or directory", ": Permission denied"),
    pattern=r"^\S+: line \d+: .{1,400}: (?:No such file or directory|Permission denied)\s*$",
)
OTHER_SIZE = LogMessage(
    name="other-size",
    marks=("op.preamble.length <= op.nbytes",),
    fatal=True,
    title="received more data than its collective expected",
    hint="this rank made another call than its peers, or passed a smaller tensor:"
    " `TORCH_DISTRIBUTED_DEBUG=DETAIL` stops the job at the first mismatch",
)

# Setting up failed.

PORT_TAKEN = LogMessage(
    name="port-taken",
    role="startup",
    marks=("server socket has failed to listen", "Address already in use", "EADDRINUSE"),
    pattern=r"Error: .*(?:failed to listen|Address already in use|EADDRINUSE)",
    title="could not listen on the job's port",
    hint="another job, or what is left of one, holds the port: end it, or choose another with"
    " `--master-port`. On one node, `torchrun --standalone` picks a free one",
)
SHARED_GPU = LogMessage(
    name="shared-gpu",
    role="startup",
    marks=("Duplicate GPU detected",),
    title="could not set up NCCL, because two ranks use one GPU",
    hint="call `torch.cuda.set_device(local_rank)` first, and start one launcher for each node,"
    " with no more ranks than it has GPUs",
)
_REACH = (
    "check that every node was started, with the same address, port and number of nodes, and that"
    " no firewall lies between them"
)
COMMUNICATOR = LogMessage(
    name="communicator",
    role="startup",
    marks=("is setting up NCCL communicator",),
    pattern=rf"\[(?P<member>{_N})\] is setting up .{{0,60}}?from \[(?P<awaited>{_N})\]",
    echo=True,
    title="never came to set up the communicator",
    hint="the rank that creates the communicator was busy or dead: do slow preparation before the"
    " job, or raise the process group's `timeout=`",
)
STORE_KEY = LogMessage(
    name="store-key",
    role="startup",
    marks=("wait timeout after",),
    pattern=rf"wait timeout after \d+ms, keys: /default_pg/0//cpu//0/(?P<awaited>{_N})\s*$",
    echo=True,
    title="never joined the process group",
    hint="make every rank reach `init_process_group`, and within its `timeout=`",
)
RENDEZVOUS = LogMessage(
    name="rendezvous",
    role="startup",
    marks=(
        "wait timeout after", "clients joined", "client socket has timed out", "Socket Timeout",
        "RendezvousTimeoutError", "in store based barrier", "client socket has failed to connect",
        "connectFullMesh failed", "connect() timed out",
    ),
    pattern=r"Error\b",
    echo=True,
    title="waited in vain for the other ranks to join",
    hint=_REACH,
)  # fmt: skip
UNREACHABLE = LogMessage(
    name="unreachable",
    role="startup",
    marks=("failed to connect to any network address",),
    echo=True,
    title="could not reach the job's store",
    hint=_REACH,
)
NO_SUCH_RANK = LogMessage(
    name="no-such-rank",
    role="startup",
    marks=("Invalid rank requested",),
    fatal=True,
    title="could not set up NCCL, because its rank lies outside the job",
    hint="count `RANK` from 0, and give every process the same `WORLD_SIZE`",
)
NO_RENDEZVOUS = LogMessage(
    name="no-rendezvous",
    role="startup",
    marks=("Error initializing torch.distributed", " of the rendezvous endpoint"),
    title="could not initialise torch.distributed",
    hint="start it with torchrun, or set `RANK`, `WORLD_SIZE`, `MASTER_ADDR` and `MASTER_PORT`",
)
STORE_GONE = LogMessage(
    name="store-gone",
    role="startup",
    marks=(
        "DistNetworkError", "DistStoreError", "RendezvousConnectionError", "RendezvousClosedError",
        "no attribute 'is_failed'",
    ),
    pattern=r"Error(?::|$)",
    echo=True,
    title="lost the job's store, or never reached it",
    hint="the store lives in the launcher of the first node: see in that node's log whether it"
    f" ended first. Start one launcher for each node. Otherwise {_REACH}",
)  # fmt: skip

# The transport failed.

INFINIBAND = LogMessage(
    name="infiniband",
    role="network",
    marks=("Got completion ", "completed with error"),
    pattern=r"NET/(?:IB|OFI)",
    title="lost its link to a peer",
    hint="at the job's start, check the routing and `NCCL_IB_GID_INDEX`. Later, the link to the"
    " peer in that line is down or the peer has died: check both with `ibstat` and nccl-tests",
)
GPU_ERROR = LogMessage(
    name="gpu-error",
    marks=("CUDA error: ", "HIP error: ", "unhandled cuda error", "Cuda failure"),
    title="met an error on its GPU",
    hint="rerun with `CUDA_LAUNCH_BLOCKING=1 NCCL_DEBUG=WARN` to see which call fails. If it"
    " recurs on one host only, check its driver and GPU",
)
REMOTE = LogMessage(
    name="remote",
    role="network",
    marks=("remote process exited", "ncclRemoteError", "Connection closed by remote peer"),
    echo=True,
    title="lost a connection to a peer",
    hint="the peer died, or the network failed: add the log of the peer's node. If that shows no"
    f" failure, {_NCCL_DEBUG}, and run nccl-tests on the same nodes",
)
NCCL_USAGE = LogMessage(
    name="nccl-usage",
    role="startup",
    marks=(
        "ncclInvalidUsage",
        "invalid usage",
        "no socket interface found",
        "no algorithm/protocol",
    ),
    pattern="NCCL|nccl|Bootstrap",
    title="could not set up NCCL",
    hint=f"{_NCCL_DEBUG} for the reason. Check that no two ranks use one GPU, and that"
    " what `NCCL_NET`, `NCCL_ALGO` and `NCCL_SOCKET_IFNAME` name exists on every node",
)
NCCL_SYSTEM = LogMessage(
    name="nccl-error",
    role="network",
    marks=(
        "NCCL error",
        "ncclSystemError",
        "ncclInternalError",
        "nccl hit async error",
        "socketStartConnect: ",
        "socketPollConnect: ",
    ),
    title="met an error in NCCL's transport",
    hint=f"{_NCCL_DEBUG} for the reason, and check that `NCCL_SOCKET_IFNAME` names an interface"
    " that reaches every node",
)

# Echoes of a process that has gone.

LOST_PEER = LogMessage(
    name="lost-peer",
    role="lost-peer",
    marks=(
        "Connection closed by peer", "third_party/gloo", "gloo/transport/tcp",
        "NCCL communicator was aborted", "Application timeout caused pair closure",
    ),
    pattern=r"closed by peer|reset by peer|Broken pipe|Socket closed|was aborted|pair closure",
    echo=True,
)  # fmt: skip
_WORKER_LOG = (
    "the worker left no error in this log: look in its own, and in `dmesg` on its node for a kill"
    " for lack of memory"
)
DEAD_WORKER = LogMessage(
    name="dead-worker",
    marks=("died unexpectedly",),
    pattern=rf"Worker proc VllmWorker-(?P<local>{_N})",
    echo=True,
    fatal=True,
    title="died unexpectedly",
    hint=_WORKER_LOG,
)
SILENT_WORKER = LogMessage(
    name="silent-worker",
    marks=("RPC call to ",),
    pattern=r"Error: RPC call to \S+ timed out",
    echo=True,
    fatal=True,
    title="got no answer from its workers in time",
    hint="a worker hung or died: look in the workers' logs, and while it hangs, run"
    " `py-spy dump --native --pid PID` on each",
)
LOST_WORKER = LogMessage(
    name="lost-worker",
    marks=(
        "EngineDeadError", "died unexpectedly", "Engine core initialization failed",
        "WorkerProc initialization failed", "Engine process failed to start", "ActorDiedError",
        "RayActorError", "RPC call to ", "Background loop has errored", "TrainingFailedError",
        "Worker failed with error", "AsyncEngineDeadError", "EngineCore encountered an issue",
    ),
    pattern=r"Error|Exception|Worker proc|Engine core proc",
    echo=True,
    fatal=True,
    title="lost a worker process",
    hint=_WORKER_LOG,
)  # fmt: skip
RAY_WORKER = LogMessage(
    name="ray-worker",
    marks=("A worker died or was killed", "its worker process has died"),
    echo=True,
    title="lost a worker process",
    hint=_WORKER_LOG,
)
#: Every rank raises it, with the tracebacks of those that failed.
CHECKPOINT = LogMessage(
    name="checkpoint",
    marks=("CheckpointException ranks:",),
    echo=True,
    title="could not save or load a distributed checkpoint",
    hint="the reason is in the tracebacks that follow that line, each marked with its rank",
)
BROKEN_PIPE = LogMessage(
    name="broken-pipe",
    marks=(
        "BrokenPipeError", "ConnectionResetError", "ConnectionRefusedError", "APIConnectionError",
        "Connection reset by peer", "Pin memory thread exited", "CancelledError",
        "pickle data was truncated",
    ),
    pattern=r"^[\w.]+Error",
    echo=True,
    hint="the process at the other end had gone, or never started: find out why in its log",
)  # fmt: skip

# What launchers and shells say of processes that ended.

FIRST_EXIT = LogMessage(
    name="first-exit",
    role="exit",
    marks=("failed (exitcode: ",),
    pattern=rf"exitcode: {_EXIT}\) local_rank: (?P<local>{_N}) \(pid: (?P<pid>{_N})",
)
CLOSING = LogMessage(
    name="closing",
    role="exit",
    marks=("closing signal", "Killing subprocess"),
    pattern=rf"Sending process (?P<pid>{_N}) closing|Killing subprocess",
    echo=True,
)
TABLE_HOST = LogMessage(
    name="table-host",
    role="fact",
    marks=("host      : ", "host : "),
    pattern=r"^\s*host +: (?P<host>\S+)",
)
TABLE_RANK = LogMessage(
    name="table-rank",
    role="fact",
    marks=(" (local_rank: ",),
    pattern=rf"rank *: (?P<rank>{_N}) \(local_rank: (?P<local>{_N})",
)
TABLE_EXIT = LogMessage(
    name="table-exit",
    role="exit",
    marks=("exitcode  : ", "exitcode : ", "exitcode: "),
    pattern=rf"exitcode *: {_EXIT} \(pid: (?P<pid>{_N})",
)
SPAWN_RAISED = LogMessage(
    name="spawn-raised",
    role="exit",
    marks=("terminated with the following error",),
    pattern=rf"Process (?P<local>{_N}) terminated",
)
SPAWN_EXIT = LogMessage(
    name="spawn-exit",
    role="exit",
    marks=("terminated with signal", "terminated with exit code", "terminated with code"),
    pattern=rf"(?:process (?P<local>{_N})|\[rank: (?P<rank>{_N})\] Child process with PID \d+)"
    rf" terminated with (?:signal (?P<signal>\w+)|(?:exit )?code {_EXIT})",
)
#: The command that these show is the last one started, and so names no rank.
LAUNCHER_EXIT = LogMessage(
    name="launcher-exit",
    role="exit",
    marks=("exits with return code", "CalledProcessError", "died, exit code"),
    pattern=r"(?:exits with return code =|Worker .{0,60} died, exit code:"
    r"|Command '\[?'?\S*(?:python|torchrun|deepspeed).*"
    rf"(?:exit status|died with <Signals.\w+:(?P<signalled> ))) ?{_EXIT}",
)
LAUNCHER_ERROR = LogMessage(
    name="launcher-error",
    role="exit",
    marks=("ChildFailedError", "ProcessRaisedException", "variable HYDRA_FULL_ERROR=1"),
    pattern=r"^[\w.]*(?:ChildFailedError|ProcessRaisedException)|HYDRA",
    echo=True,
)
SRUN_EXIT = LogMessage(
    name="srun-exit",
    role="exit",
    marks=("srun: error: ",),
    pattern=r"srun: error: (?P<host>\S+): tasks? (?P<tasks>\d[\d,-]{0,300}): "
    rf"(?:Exited with exit code {_EXIT}|(?P<signal>[A-Z][a-zA-Z ]+[a-z]))",
)
MPI_EXIT = LogMessage(
    name="mpi-exit",
    role="exit",
    marks=("noticed that process rank",),
    pattern=rf"rank (?P<rank>{_N}) with PID \S+ on node (?P<host>\S+) exited on(?P<signalled> )"
    rf"signal {_EXIT}",
)
MPI_FIRST_EXIT = LogMessage(
    name="mpi-first-exit",
    role="exit",
    marks=("Process name: [",),
    pattern=rf"Process name: \[\S{{1,100}},(?P<rank>{_N})\]",
)
MPI_ABORT = LogMessage(
    name="mpi-abort",
    role="exit",
    marks=(
        "Per user-direction, the job has been aborted",
        "processes exited with non-zero status",
        "BAD TERMINATION OF ONE OF",
        "MPI_ABORT was invoked",
        "FAILED (non-zero exit code or other",
        "lost communication with a remote daemon",
        "ssh exited with exit code",
    ),
    echo=True,
)
#: As the `mpiexec` of Cray's systems reports it.
PALS_EXIT = LogMessage(
    name="pals-exit",
    role="exit",
    marks=("died from signal", "exited with code"),
    pattern=rf"^(?:\S+: )?rank (?P<rank>{_N}) (?:died from(?P<signalled> )signal|exited with code)"
    r" (?P<code>[1-9]\d{0,2})",
)
_DEATHS = (
    "Killed", "Segmentation fault", "Aborted", "Bus error", "Illegal instruction",
    "Floating point exception", "Trace/breakpoint trap",
)  # fmt: skip
#: bash pads the signal's name to 24 characters, so nothing sets the longest apart from the command.
SHELL_EXIT = LogMessage(
    name="shell-exit",
    role="exit",
    marks=_DEATHS,
    pattern=rf"(?:^|line \d+: +\d+ |Fatal Python error: |s[\])])(?P<signal>{'|'.join(_DEATHS)})"
    r"(?:\s*$|  | ?\(core|(?<=exception)[\w/$])",
)
SCRIPT_EXIT = LogMessage(
    name="script-exit",
    role="exit",
    marks=("with exit code",),
    pattern=r"(?:^Exited|(?:[Tt]raining|[Jj]ob|entrypoint command) failed|^command terminated"
    r"|Process completed) with exit code:? (?P<code>[1-9]\d{0,2})",
)
#: It also befalls helpers, and processes that another's failure is ending.
NATIVE_CRASH = LogMessage(
    name="native-crash",
    marks=(
        "Fatal Python error: ", "double free or corruption", "free(): invalid ",
        "corrupted double-linked list", "terminate called without an active",
        "(Segmentation fault: ", "(Bus error: ", "stack smashing detected", "malloc(): corrupted",
        "munmap_chunk(): invalid", "LLVM ERROR: ", "SIGSEGV received at",
        "Process received signal ***", "aborting with error : HSA_STATUS",
    ),
    echo=True,
    title="crashed in native code",
    hint="rerun with `PYTHONFAULTHANDLER=1` to see where, and check that every compiled extension"
    " was built for this torch",
)  # fmt: skip
#: The reader applies it only to a traceback that the log's end cuts off.
CUT_TRACEBACK = LogMessage(
    name="cut-traceback",
    marks=("Traceback (most recent call last)",),
    pattern=r"^$",
    echo=True,
    title="raised an exception, and the log ends before its name",
    hint="give the whole log: the lines that follow show whether that is the cause, or an echo",
)
#: Whatever else the C++ runtime or a watchdog ends a process for.
THROWN = LogMessage(
    name="thrown",
    marks=("what(): ", "thread terminated with exception"),
    fatal=True,
    title="aborted on an exception in C++",
)

# The course of a sound job.

START = LogMessage(
    name="start",
    role="start",
    marks=(
        "Setting OMP_NUM_THREADS environment variable for each", "WORLD INFO DICT",
        "will restart worker group", "vLLM API server version", "Started a local Ray instance",
    ),
)  # fmt: skip
WORLD_SIZE = LogMessage(
    name="world-size",
    role="fact",
    marks=("dist_world_size=", "distributed processes registered. Starting with"),
    pattern=r"(?:dist_world_size=|Starting with )(?P<world>\d{1,6})",
)
NODES = LogMessage(
    name="nodes", role="fact", marks=(", num_local_procs=",), pattern=r"nnodes=(?P<nodes>\d{1,6})"
)
SHOWN_RANKS = LogMessage(
    name="shown-ranks",
    role="fact",
    marks=("local-ranks-filter", "local_ranks_filter"),
    pattern=r"filter[ =](?P<shown>\d[\d,]{0,300})",
)
CHANNEL = LogMessage(
    name="communicator-size",
    role="fact",
    marks=("Init COMPLETE",),
    pattern=r"nranks (?P<world>\d{1,6})",
)
END = LogMessage(
    name="end",
    role="end",
    pattern=r"(?im)\b(?:training|run|worker group successfully) (?:is |has )?"
    r"(?:complete|finished|done)|exits successfully|^finished$"
    r"|'train_runtime'|Final validation metrics|`Trainer.fit` stopped",
)
#: A count of steps, a loss, a bar that has moved, a request served, or an error that is survived.
PROGRESS = LogMessage(
    name="progress",
    role="progress",
    pattern=r"(?m)^(?!wandb: ).{0,300}?(?:"
    r"\b(?i:step|iter|iteration|it|epoch|loss)\b['\"]?[ :=\[(#]{1,9}\d"
    r"|\| *[1-9]\d*/\d+ \[|throughput: [1-9]|HTTP/1.1\" 200"
    r"|\b(?i:skipping|retrying|falling back)\b)",
)
