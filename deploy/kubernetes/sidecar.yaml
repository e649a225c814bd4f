# vLLM with a gate beside it. First:
#   kubectl create secret generic wattgate --from-literal=admin-token="$(openssl rand -hex 24)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: wattgate
data:
  wattgate.toml: |
    version = 1

    [gate]
    upstream = "http://127.0.0.1:8000"
    listen = "0.0.0.0:8100"
    admin = "0.0.0.0:8101"
    admin-token-file = "/run/secrets/wattgate/admin-token"
    budget = ["560W@30s"]
    sensor = "nvml"
    pace = "vllm"
    out = "/var/lib/wattgate-gate/runs"
    drain-timeout = "5min"
    max-queue-bytes = "512MiB"
    max-body = "256MiB"
    watch-config = true
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: llm
spec:
  replicas: 1
  selector:
    matchLabels: {app: llm}
  template:
    metadata:
      labels: {app: llm}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8101"
    spec:
      runtimeClassName: nvidia
      automountServiceAccountToken: false
      # Kubernetes would set VLLM_PORT for a Service named vllm.
      enableServiceLinks: false
      # The gate's preStop, its drain-timeout, and time for the engine to stop.
      terminationGracePeriodSeconds: 360
      containers:
        - name: engine
          image: vllm/vllm-openai:latest
          # On loopback, since development mode opens remote calls.
          args: [Qwen/Qwen2.5-7B-Instruct, --host, 127.0.0.1, --port, "8000"]
          env:
            - {name: VLLM_SERVER_DEV_MODE, value: "1"}
          resources:
            limits: {nvidia.com/gpu: 1}
          lifecycle:
            # Only this container is told which GPUs are the pod's.
            postStart:
              exec:
                command:
                  - sh
                  - -c
                  - nvidia-smi --query-gpu=uuid --format=csv,noheader | paste -sd, >/run/pod/gpus
            # Both containers are stopped at once, and the engine must outlast the gate's drain.
            preStop:
              exec:
                command:
                  - bash
                  - -c
                  - while (exec 3<>/dev/tcp/127.0.0.1/8101) 2>/dev/null; do sleep 1; done
          volumeMounts:
            - {name: pod, mountPath: /run/pod}
        - name: wattgate
          image: wattgate:0.1.0
          command:
            - sh
            - -c
            - |
              until grep -qs GPU- /run/pod/gpus; do sleep 1; done
              read -r gpus </run/pod/gpus
              exec wattgate-entrypoint gate --config /etc/wattgate/wattgate.toml --devices "$gpus"
          env:
            # Lets it read the GPUs without being allotted one.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
          ports:
            - {name: http, containerPort: 8100}
            - {name: admin, containerPort: 8101}
          # Passes through to the engine, so the pod is ready once both are.
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Until the Service has stopped sending requests here.
            preStop:
              exec:
                command: [sleep, "5"]
          # No CPU limit: a throttled gate ends its pauses late.
          resources:
            requests: {cpu: "1", memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # The whole folder, since a subPath mount is never updated.
            - {name: config, mountPath: /etc/wattgate, readOnly: true}
            - {name: token, mountPath: /run/secrets/wattgate, readOnly: true}
            - {name: state, mountPath: /var/lib/wattgate-gate}
            - {name: pod, mountPath: /run/pod, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: wattgate}}
        - {name: token, secret: {secretName: wattgate}}
        # Outlives the container, so that its successor resumes a paused engine.
        - {name: state, emptyDir: {}}
        - {name: pod, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: llm
spec:
  selector: {app: llm}
  ports:
    - {name: http, port: 80, targetPort: http}
