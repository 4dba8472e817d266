# The peers that scripts/bench runs. torch.compile needs the compiler, and PyPI has the newest PyTorch first.
name: ortrain-bench
channels: [conda-forge]
dependencies:
  - python=3.12
  - gxx_linux-64=14
  - pip
  - pip:
      - torch==2.16.0
      - torchvision
      - transformers==5.17.*
      - onnx==1.17.0
      - onnxruntime-training-cpu==1.19.2
