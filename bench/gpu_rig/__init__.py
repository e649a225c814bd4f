"""What real_gpu.py and real_gpu_grpo.py are made of."""
