# OpenCode works on app, reads lib, and its work becomes a draft pull request. See docs/agents.md.
#
#   vitrine run app --template run-opencode.yaml -e TASK="Resolve issue 7."
apiVersion: vitrine.dev/v1alpha1
kind: Run
metadata:
  name: opencode
spec:
  repoRef: {name: app}
  expectImports: [lib]
  activeDeadlineSeconds: 3600
  template:
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          # Needs opencode, git, bash and timeout, as in examples/agent.Dockerfile.
          image: registry.example.com/agent:latest
          command: [sh, -ec]
          args:
            - |
              # With a claim, this home outlives the pod, and the session with it.
              export HOME="$VITRINE_RUN_DIR/home"
              git config --global user.name "OpenCode"
              git config --global user.email agent@example.com
              if [ -n "$(opencode session list)" ]; then set -- --continue; fi

              # As the first process, sh would ignore the SIGTERM that parks a Run. Vitrine keeps what is unpushed.
              trap 'kill $! && wait $! || true; exit 143' TERM
              printf %s "$TASK" | timeout -k 5 "$AGENT_SECONDS" opencode run --model "$MODEL" "$@" &
              status=0
              wait $! || status=$?

              # Proposes what there is, committed or not, even if the agent failed or ran out of time.
              vitrine pr create --fill --all
              exit "$status"
          env:
            - name: TASK
              value: Update our calls to match lib's current API.
            # Less than activeDeadlineSeconds, to leave time for the set-up and the pull request.
            - {name: AGENT_SECONDS, value: "3300"}
            - {name: MODEL, value: anthropic/claude-sonnet-5-5}
            # Without this permission, OpenCode refuses to read the imports and still exits 0.
            - name: OPENCODE_CONFIG_CONTENT
              value: '{"instructions": ["{env:VITRINE_CONTEXT}"], "permission": {"external_directory": "allow"}}'
            - name: ANTHROPIC_API_KEY
              valueFrom: {secretKeyRef: {name: anthropic, key: api-key}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
