!!python/object:w2m_ns.studio.config.W2MConfig
_target: !!python/name:w2m_ns.studio.trainer.W2MTrainer ''
bits: 64
calibration_views: 16
colour_lr: 0.02
correct_exposure: false
data: &id001 !!python/object/apply:pathlib.PosixPath
- /
- tmp
- w2m-stored
- capture
decoder: keyed
decoder_file: null
densify_threshold: 0.0003
densify_until: 0.7
downscale_factor: 1.0
experiment_name: scene
feature_lr: 0.03
fit_steps: 100
gradient_accumulation_steps: {}
key_file: &id002 !!python/object/apply:pathlib.PosixPath
- /
- tmp
- w2m-stored
- key.txt
load_checkpoint: null
load_config: null
load_dir: null
load_scheduler: false
load_step: null
log_gradients: false
logging: !!python/object:nerfstudio.configs.base_config.LoggingConfig
  local_writer: !!python/object:nerfstudio.configs.base_config.LocalWriterConfig
    _target: !!python/name:nerfstudio.utils.writer.LocalWriter ''
    enable: false
    max_log_size: 10
    stats_to_track: !!python/tuple
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Train Iter (time)
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Train Rays / Sec
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Test PSNR
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Vis Rays / Sec
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Test Rays / Sec
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - ETA (time)
  max_buffer_size: 20
  profiler: none
  relative_log_dir: !!python/object/apply:pathlib.PosixPath []
  steps_per_log: 10
machine: !!python/object:nerfstudio.configs.base_config.MachineConfig
  device_type: cpu
  dist_url: auto
  machine_rank: 0
  num_devices: 1
  num_machines: 1
  seed: 42
mark_size: 160
mark_steps: 150
max_anchors: 1000
max_num_iterations: 250
message: Stored
message_bits: null
method_name: w2m
mixed_precision: false
name: null
offset_lr: 0.05
opacity_lr: 0.05
optimize_cameras: false
optimizers: {}
output_dir: !!python/object/apply:pathlib.PosixPath
- /
- tmp
- w2m-stored
- runs
owner: null
pipeline: !!python/object:w2m_ns.studio.pipeline.W2MPipelineConfig
  _target: !!python/name:w2m_ns.studio.pipeline.W2MPipeline ''
  datamanager: !!python/object:w2m_ns.studio.data.W2MDataManagerConfig
    _target: !!python/name:w2m_ns.studio.data.W2MDataManager ''
    cache_images: gpu
    cache_images_type: float32
    camera_res_scale_factor: 1.0
    checkpoint: null
    data: *id001
    dataparser: !!python/object:w2m_ns.studio.data.W2MDataParserConfig
      _target: !!python/name:nerfstudio.data.dataparsers.base_dataparser.DataParser ''
      data: !!python/object/apply:pathlib.PosixPath []
      downscale_factor: 1.0
    eval_image_indices: !!python/tuple
    - 0
    eval_num_images_to_sample_from: -1
    eval_num_times_to_repeat_images: -1
    fps_reset_every: 100
    images_on_gpu: false
    masks_on_gpu: false
    max_thread_workers: null
    train_cameras_sampling_seed: 42
    train_cameras_sampling_strategy: random
  decoder_file: null
  key_file: *id002
  model: !!python/object:w2m_ns.studio.model.W2MModelConfig
    _target: !!python/name:w2m_ns.studio.model.W2MModel ''
    collider_params:
      far_plane: 6.0
      near_plane: 2.0
    enable_collider: true
    eval_num_rays_per_chunk: 4096
    loss_coefficients:
      rgb_loss_coarse: 1.0
      rgb_loss_fine: 1.0
    near: 0.039521459777725955
    prompt: null
    sh_degree: 1
policy: a2c
project_name: nerfstudio-project
prompt: null
prune_opacity: 0.03
psnr: 27.0
relative_model_dir: !!python/object/apply:pathlib.PosixPath
- nerfstudio_models
rotation_lr: 0.004
save_only_latest_checkpoint: true
scale_lr: 0.01
schedule: w2m
sh_degree: 1
start_paused: false
steps_per_eval_all_images: 0
steps_per_eval_batch: 0
steps_per_eval_image: 500
steps_per_save: 500
timestamp: finished-v4
use_grad_scaler: false
viewer: !!python/object:nerfstudio.configs.base_config.ViewerConfig
  camera_frustum_scale: 0.1
  default_composite_depth: true
  image_format: jpeg
  jpeg_quality: 75
  make_share_url: false
  max_num_display_images: 512
  num_rays_per_chunk: 32768
  quit_on_train_completion: true
  relative_log_filename: viewer_log_filename.txt
  websocket_host: 127.0.0.1
  websocket_port: null
  websocket_port_default: 7007
vis: tensorboard
w2m_version: 1
