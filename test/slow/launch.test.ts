import { expect, it } from "@effect/vitest"
import { connect } from "amqplib"
import { Effect, Fiber } from "effect"
import { existsSync } from "node:fs"
import { createServer } from "node:net"
import { listen } from "../../scripts/system/port.ts"
import { eventually, eventuallyEqual, privateCluster, privateNode, spawnProgram, vhostOn } from "../support/index.ts"

const quorum = { "x-queue-type": "quorum" }

it.live("a node keeps its port and its messages through a kill and a restart", () =>
  Effect.gen(function* () {
    const node = yield* privateNode()
    const vhost = yield* vhostOn(node)
    yield* vhost.client.declareQueue("jobs", quorum)
    yield* vhost.client.publish("jobs", "kept")
    yield* Effect.promise(node.kill)
    expect(String(yield* Effect.exit(vhost.client.depth("jobs")))).toContain("ECONNREFUSED")
    yield* Effect.promise(node.start)
    yield* Effect.promise(node.restart)
    yield* eventuallyEqual(vhost.counts("jobs"), { ready: 1, unacked: 0 })
  })
)

it.live("a memory alarm blocks publishers until it is cleared, and an ack timeout closes a channel", () =>
  Effect.gen(function* () {
    const node = yield* privateNode()
    const vhost = yield* vhostOn(node)
    yield* vhost.client.declareQueue("jobs", quorum)
    yield* Effect.promise(() => node.admin.setMemoryAlarm(true))
    const publishing = yield* Effect.forkChild(vhost.client.publish("jobs", "held"))
    yield* eventually(vhost.connections, (all) => all.some(({ state }) => state === "blocked"))
    yield* Effect.promise(() => node.admin.setMemoryAlarm(false))
    yield* Fiber.join(publishing)

    yield* Effect.promise(() => node.admin.setConsumerTimeout(500))
    const neverAck = vhost.client.withChannel(async (channel) => {
      await channel.consume("jobs", () => {})
      await new Promise((closed) => channel.once("close", closed))
    })
    expect(String(yield* Effect.exit(neverAck))).toContain("timed out")
  })
)

it.live("a mutual TLS listener admits only a client with a certificate", () =>
  Effect.gen(function* () {
    const { ca, cert, key, url } = (yield* privateNode({ tls: "mutual" })).tls
    yield* Effect.promise(async () => {
      await (await connect(url, { ca, cert, key })).close()
      await expect(connect(url, { ca })).rejects.toThrow()
    })
  })
)

it.live("a node that cannot start says why", () =>
  Effect.gen(function* () {
    expect(String(yield* Effect.exit(privateNode({ config: ["no_such_setting = 1"] })))).toContain("no_such_setting")
  })
)

it.live("a cluster keeps a quorum queue through the death of its leader, and takes the node back", () =>
  Effect.gen(function* () {
    const { nodes } = yield* privateCluster()
    const vhost = yield* vhostOn(nodes[0])
    yield* vhost.client.declareQueue("jobs", quorum)
    yield* vhost.client.publish("jobs", "kept")
    expect((yield* vhost.queue("jobs")).leader).toBe(nodes[0].name)

    yield* Effect.promise(nodes[0].kill)
    const seenBySurvivor = Effect.promise(() => nodes[1].admin.queue(vhost.name, "jobs"))
    yield* eventually(seenBySurvivor, (queue) => queue.ready === 1 && queue.leader !== nodes[0].name)
    yield* Effect.promise(nodes[0].start)
    expect(yield* Effect.promise(nodes[0].admin.runningNodes)).toEqual(nodes.map(({ name }) => name))
  })
)

it.live.each(["SIGKILL", "SIGINT"])("no broker, epmd or file outlives a starter that gets %s", (signal) =>
  Effect.gen(function* () {
    const starter = yield* spawnProgram(new URL("programs/holdBroker.ts", import.meta.url))
    const { controlSocket, ports } = JSON.parse(yield* starter.waitForLine("ports", { timeout: "2 minutes" }))
    const bind = (port) =>
      Effect.promise(async () => {
        const server = createServer()
        await listen(server, port)
        return server.close()
      })
    for (const port of ports) expect(String(yield* Effect.exit(bind(port)))).toContain("EADDRINUSE")

    yield* starter.signal(signal)
    expect(yield* starter.exit).toEqual({ code: null, signal })
    for (const port of ports) yield* eventually(bind(port))
    yield* eventually(() => !existsSync(controlSocket))
  })
)
