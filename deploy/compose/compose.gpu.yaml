# Runs the detector on an NVIDIA GPU: docker compose -f compose.yaml -f compose.gpu.yaml up -d --build
services:
  serve:
    build: {target: ground-gpu}
    volumes: ["engines:/home/flockwatch/.cache"]  # A TensorRT engine takes minutes to build.
    healthcheck: {start_period: 15m}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

volumes:
  engines:
