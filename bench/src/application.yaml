apiVersion: apps/v1
kind: Deployment
metadata:
  name: NAME
  labels: &labels
    app.kubernetes.io/name: NAME
spec:
  replicas: 0
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: NAME
      containers:
        - name: app
          image: example.com/app:1.4.2
          args: [--listen=:8080, --config=/etc/app/app.toml]
          ports:
            - name: http
              containerPort: 8080
          envFrom:
            - configMapRef:
                name: NAME-env
            - secretRef:
                name: NAME
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
          volumeMounts:
            - name: config
              mountPath: /etc/app
      volumes:
        - name: config
          configMap:
            name: NAME
---
apiVersion: v1
kind: Service
metadata:
  name: NAME
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: NAME
  ports:
    - name: http
      port: 80
      targetPort: http
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: NAME
data:
  app.toml: |
    [server]
    name = "NAME"
    workers = 4
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: NAME-env
data:
  LOG_LEVEL: info
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: NAME-dashboard
data:
  dashboard.json: '{"title": "NAME", "panels": []}'
---
apiVersion: v1
kind: Secret
metadata:
  name: NAME
stringData:
  TOKEN: token-of-NAME
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: NAME
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: NAME
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: NAME
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: NAME
subjects:
  - kind: ServiceAccount
    name: NAME
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: NAME
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: NAME
  ingress:
    - ports:
        - port: http
