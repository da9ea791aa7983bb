"""`ns-train w2m`, `w2m-big` and `w2m-paper`."""

from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, MachineConfig, ViewerConfig
from nerfstudio.plugins.types import MethodSpecification

from w2m_ns.render.device import default_device
from w2m_ns.studio.config import PAPER, W2MConfig
from w2m_ns.studio.trainer import STEPS_APART


def _config(name: str) -> W2MConfig:
    return W2MConfig(
        method_name=name,
        schedule=name,
        steps_per_save=STEPS_APART,
        steps_per_eval_image=STEPS_APART,
        vis="viewer+tensorboard",
        machine=MachineConfig(device_type="cuda" if default_device().type == "cuda" else "cpu"),
        logging=LoggingConfig(local_writer=LocalWriterConfig(enable=False), profiler="none"),
        viewer=ViewerConfig(websocket_host="127.0.0.1", quit_on_train_completion=True),
    )


w2m = MethodSpecification(_config("w2m"), "A Scaffold-GS splat with an invisible, provable watermark.")
w2m_big = MethodSpecification(_config("w2m-big"), "The same with more anchors and a longer fit.")
w2m_paper = MethodSpecification(_config(PAPER), "The same with the blind mark of the paper, exactly as it is written.")
