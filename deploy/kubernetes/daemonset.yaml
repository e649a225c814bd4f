# On each GPU node: a record of its GPUs' power, and the root helper that sets caps for gates.
# A gate uses the helper by mounting the node's /run/wattgate and setting `cap = true`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: wattgate-node
data:
  wattgate.toml: |
    version = 1

    [record]
    sensor = "nvml"
    interval = "1s"
    # Each restart begins a new run, and leaves a report of the last.
    duration = "24h"
    out = "/var/lib/wattgate-records"
  limits.toml: |
    version = 1

    [[allow]]
    users = [10001]
    least_cap = "200W"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: wattgate-node
spec:
  selector:
    matchLabels: {app: wattgate-node}
  template:
    metadata:
      labels: {app: wattgate-node}
    spec:
      runtimeClassName: nvidia
      automountServiceAccountToken: false
      nodeSelector: {nvidia.com/gpu.present: "true"}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      terminationGracePeriodSeconds: 60
      containers:
        - name: record
          image: wattgate:0.1.0
          args: [record, --config, /etc/wattgate/wattgate.toml]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 1Gi}
          securityContext:
            # The node's folder is root's.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/wattgate, readOnly: true}
            - {name: records, mountPath: /var/lib/wattgate-records}
            - {name: tmp, mountPath: /tmp}
        - name: cap-helper
          image: wattgate:0.1.0
          args: [cap, --serve, /etc/wattgate/limits.toml]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: WATTGATE_STATE_DIR, value: /var/lib/wattgate}
            - {name: WATTGATE_CAP_HELPER, value: none}
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: true
            readOnlyRootFilesystem: true
            # NVIDIA's driver asks for this before it sets a cap.
            capabilities: {drop: [ALL], add: [SYS_ADMIN]}
          volumeMounts:
            # A plain file of root's, as the helper demands. It reads it only at the start.
            - {name: config, mountPath: /etc/wattgate/limits.toml, subPath: limits.toml}
            - {name: socket, mountPath: /run/wattgate}
            - {name: journal, mountPath: /var/lib/wattgate}
      volumes:
        - {name: config, configMap: {name: wattgate-node}}
        - {name: records, hostPath: {path: /var/lib/wattgate-records, type: DirectoryOrCreate}}
        - {name: socket, hostPath: {path: /run/wattgate, type: DirectoryOrCreate}}
        # On the node, so that the next pod puts back what this one could not.
        - {name: journal, hostPath: {path: /var/lib/wattgate, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {}}
