# An agent whose only network leads to the gateway. docs/fleet/deploy.md makes the files in ./keys.
services:
  gateway:
    build: {context: ../.., dockerfile: examples/docker/Dockerfile}
    command: [serve, --policy=/run/gateway/policy.hcl, --ca=/run/gateway/ca, "--listen=:8443"]
    # Whoever made ./keys, since only they can read it.
    user: "${OWNER:?set it to your UID:GID}"
    environment:
      TRACKER_TOKEN: ${TRACKER_TOKEN:?set it to the tracker's key}
    volumes:
      - ./policy.hcl:/run/gateway/policy.hcl:ro
      - ./keys/ca:/run/gateway/ca:ro
      - ./keys/home:/var/lib/postern
    networks: [inside, outside]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 35s

  agent:
    image: curlimages/curl
    # Your agent's command.
    command: >-
      -sS --retry 5 --retry-connrefused --proxy https://gateway:8443
      --proxy-cacert /run/agent/identity.pem --cacert /run/agent/inspection.pem
      --proxy-cert /run/agent/agent.pem --proxy-key /run/agent/agent.key
      https://api.tracker.example/v1/issues
    user: "${OWNER}"
    volumes:
      - ./keys/agent:/run/agent:ro
    networks: [inside]
    depends_on: [gateway]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

networks:
  inside:
    internal: true
    driver_opts:
      # Without this the host has an address on the network, and its services can be reached.
      com.docker.network.bridge.gateway_mode_ipv4: isolated
  outside: {}
