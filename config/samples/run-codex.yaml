# Codex works on the Repo app, which imports lib. The result is a draft pull request. See docs/agents.md.
#
#   vitrine run app --template run-codex.yaml -e TASK="Resolve issue 7."
apiVersion: vitrine.dev/v1alpha1
kind: Run
metadata:
  name: codex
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
          # The image must contain codex, git, bash and timeout. See examples/agent.Dockerfile.
          image: registry.example.com/agent:latest
          command: [sh, -ec]
          args:
            - |
              # If the Run has a PersistentVolumeClaim, the agent's session in this directory outlives the pod.
              export HOME="$VITRINE_RUN_DIR/home"
              # Codex does not search above the git root for AGENTS.md, but it also reads ~/.codex/AGENTS.md.
              mkdir -p "$HOME/.codex"
              ln -sf "$VITRINE_CONTEXT" "$HOME/.codex/AGENTS.md"
              if [ -d "$HOME/.codex/sessions" ]; then set -- resume --last; fi

              # Parking a Run sends SIGTERM, which sh ignores as PID 1 without a trap. Vitrine keeps unpushed work.
              trap 'kill $! && wait $! || true; cat "$HOME/summary.md" || true; exit 143' TERM
              # The pod replaces Codex's own sandbox. The commands that Codex runs do not inherit the API key.
              timeout -k 5 "$AGENT_SECONDS" codex exec --sandbox danger-full-access \
                --config approval_policy=never \
                --config 'shell_environment_policy.exclude=["CODEX_API_KEY"]' "$@" -- "$TASK" >"$HOME/summary.md" &
              status=0
              wait $! || status=$?
              cat "$HOME/summary.md"

              case $status in
                0) outcome="The agent finished." ;;
                124) outcome="**The agent did not finish: it timed out after $AGENT_SECONDS seconds.**" ;;
                137) outcome="**The agent did not finish: it was killed, because it timed out or ran out of memory.**" ;;
                *) outcome="**The agent did not finish: it failed with exit code $status.**" ;;
              esac
              # Unless ISSUE is set, take the number from the first "issue 7" or "issue #7" in the task.
              ISSUE=${ISSUE:-$(printf %s "$TASK" | grep -Eio 'issue #?[0-9]+' | head -n 1 | tr -cd 0-9)}
              printf '%s\n\n' "$outcome${ISSUE:+ Issue: #$ISSUE}" | cat - "$HOME/summary.md" >"$HOME/report.md"

              # Open a pull request with all changes, including uncommitted ones, even if the agent failed or timed out.
              vitrine pr create --fill --all --report-file "$HOME/report.md"
              exit "$status"
          env:
            - name: TASK
              value: Update our calls to match lib's current API.
            # The agent's timeout is below activeDeadlineSeconds, to leave time for the setup and the pull request.
            - {name: AGENT_SECONDS, value: "3300"}
            - name: CODEX_API_KEY
              valueFrom: {secretKeyRef: {name: openai, key: api-key}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
