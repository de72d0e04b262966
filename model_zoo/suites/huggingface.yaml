description: The transformers and diffusers models, at full size, in both modes
models: [hf_*, stable_diffusion_unet]
settings:
  mode: [inference, training]
