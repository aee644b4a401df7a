version: 1
name: ours
kind: cuda
memory: 40GiB
bf16_flops: 312 TFLOP/s
fp8_flops: 624 TFLOP/s
fp32_flops: 19.5 TFLOP/s
memory_bandwidth: 1555 GB/s
node_size: 4
within_node: {bandwidth: 300 GB/s, latency: 2us}
between_nodes: {bandwidth: 100 Gb/s, latency: 6us}
to_host: {bandwidth: 32 GB/s, latency: 10us}
host_memory: 64GiB
