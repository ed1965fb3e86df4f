# Values for Dagster's own Helm chart, dagster/dagster. See docs/deployment.md.
# The web server and the daemon run the chart's images. The code server and the runs run ours.
global:
  serviceAccountName: dagster
  postgresqlSecretName: postgres
serviceAccount:
  create: false  # kubernetes.yaml has it, with the launcher's Role.

postgresql:
  enabled: false
  postgresqlHost: POSTGRES_HOST
  postgresqlUsername: dagster
  postgresqlDatabase: dagster
  postgresqlScheme: postgresql+psycopg2
generatePostgresqlPasswordSecret: false

# One run that trains at a time, in the order of submission. That also keeps a backfill's dates in order.
concurrency:
  enabled: true
  pools:
    granularity: run
    defaultLimit: 1

dagsterDaemon:
  # A run whose pod has died is marked as failed, which frees the pool.
  runMonitoring:
    enabled: true
    pollIntervalSeconds: 30
    startTimeoutSeconds: 900
  # It is then started again, and goes on from its snapshot. For failed training there is compute.retries.
  runRetries:
    enabled: true
    maxRetries: 2
    retryOnAssetOrOpFailure: false

telemetry:
  enabled: false

# The code server. Each run's pod gets its image, variables and volumes.
dagster-user-deployments:
  deployments:
    - name: rec-pipeline
      image:
        repository: REPOSITORY/rec-pipeline
        tag: 1-cpu
        pullPolicy: IfNotPresent
      codeServerArgs: [--module-name, rec_pipeline_assets.definitions]
      port: 3030
      includeConfigInLaunchedRuns:
        enabled: true
      env:
        - {name: REC_PIPELINE_FILE, value: /project/pipeline.yaml}
        - {name: XDG_CACHE_HOME, value: /tmp/cache}
      volumes:
        - name: project
          configMap: {name: project}
        - name: scratch
          emptyDir: {}
      volumeMounts:
        - {name: project, mountPath: /project}
        - {name: scratch, mountPath: /tmp}
      securityContext: &restricted
        runAsNonRoot: true
        runAsUser: 1000
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false

# Ingestion, datasets, the gate and the bundle run in the run's pod.
runLauncher:
  type: K8sRunLauncher
  config:
    k8sRunLauncher:
      securityContext: *restricted
      resources:
        requests: {cpu: "2", memory: 8Gi}
