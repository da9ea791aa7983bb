"""`ns-train w2m`."""

from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, MachineConfig, ViewerConfig
from nerfstudio.plugins.types import MethodSpecification

from w2m_ns.render.device import default_device
from w2m_ns.studio.config import W2MConfig

w2m = MethodSpecification(
    config=W2MConfig(
        method_name="w2m",
        steps_per_save=500,
        vis="viewer+tensorboard",
        machine=MachineConfig(device_type="cuda" if default_device().type == "cuda" else "cpu"),
        logging=LoggingConfig(local_writer=LocalWriterConfig(enable=False), profiler="none"),
        viewer=ViewerConfig(websocket_host="127.0.0.1", quit_on_train_completion=True),
    ),
    description="A Scaffold-GS splat with an invisible, provable watermark.",
)
