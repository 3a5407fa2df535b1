"""Generated data in the format of the openb trace."""

import random

from benchmarks import openb

_NODE_COLUMNS = "sn,cpu_milli,memory_mib,gpu,model"
_POD_COLUMNS = "name,cpu_milli,memory_mib,num_gpu,gpu_spec,qos,creation_time,deletion_time,scheduled_time"


def write_openb_trace(directory, node_count, pod_count):
    """Write both CSV files to `directory`, and return it. A third of the nodes have no GPU."""
    rng = random.Random(1)
    nodes = [f"n{n},32000,65536,{n % 3 * 2},{['', 'T4', 'V100'][n % 3]}" for n in range(node_count)]
    pods = []
    for n in range(pod_count):
        gpu_count, created_at = rng.randrange(3), rng.randrange(1000)
        models = rng.choice(["", "T4", "T4|V100"]) if gpu_count else ""
        requests = f"{rng.randrange(1, 17)}000,{rng.randrange(1, 33) * 1024},{gpu_count},{models}"
        qos, deleted_at = rng.choice(["LS", "BE"]), created_at + rng.randrange(400)
        pods.append(f"p{n},{requests},{qos},{created_at},{deleted_at},{created_at}")
    (directory / openb.NODES).write_text("\n".join([_NODE_COLUMNS, *nodes]))
    (directory / openb.PODS).write_text("\n".join([_POD_COLUMNS, *pods]))
    return directory
