import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Topology } from "effect-rabbitmq"
import { eventually, eventuallyEqual, freshVhost, proxyTo, spawnProgram } from "../../support/index.ts"
import { enqueue, jobs, numbered, startService } from "../../support/failureRig.ts"

const setUp = Effect.fnUntraced(function* (bodies, definition = {}) {
  const vhost = yield* freshVhost
  const proxy = yield* proxyTo(vhost.url)
  yield* Effect.scoped(
    Effect.flatMap(startService({ url: vhost.url }), ({ run }) => run(Topology.declare(jobs(definition))))
  )
  yield* enqueue(vhost, bodies)
  const spawn = ({ broker, ...rest }) =>
    spawnProgram("test/slow/programs/faultyWorker.ts", {
      args: [JSON.stringify({ broker: { url: proxy.url, ...broker }, definition, ...rest })]
    })
  return { vhost, proxy, spawn }
})

describe.concurrent("a process that is killed with one slow handler and hundreds finished after it", () => {
  for (const type of ["quorum", "classic"]) {
    it.live(`gets only the slow message back from a ${type} queue`, () =>
      Effect.gen(function* () {
        const { spawn, vhost } = yield* setUp(["endless", ...numbered("quick", 500)], { type })
        const worker = yield* spawn({ consumer: { concurrency: 4 } })
        yield* worker.waitForLine("done quick-499", { timeout: "90 seconds" })
        yield* eventuallyEqual(vhost.counts("jobs"), { ready: 0, unacked: 1 })
        yield* worker.signal("SIGKILL")
        yield* eventuallyEqual(vhost.counts("jobs"), { ready: 1, unacked: 0 })
        expect((yield* vhost.client.takeAll("jobs")).map(({ text }) => text)).toEqual(['"endless"'])
      })
    )
  }
})

describe.concurrent("on SIGTERM a process exits by itself within the drain deadline, and dials no more,", () => {
  // Each wait that the process must cut short is an hour long.
  const config = {
    broker: { connectTimeout: "1 hour", heartbeat: "1 hour", waitAtStart: "1 hour" },
    consumer: { drainTimeout: "1 second" },
    patient: true
  }
  const boot = { timeout: "90 seconds" }
  const running = (worker) => worker.waitForLine("start endless", boot)

  const situations = {
    "while it connects": {
      before: (proxy) => proxy.mute(),
      reach: (_, proxy) => eventually(proxy.dials, (dials) => dials === 2, boot)
    },
    "while it sets up its queue": {
      before: (proxy) => proxy.intercept(({ method }) => (method === "basic.qos-ok" ? "drop" : "pass")),
      reach: (_, __, vhost) => eventually(vhost.channels, ({ length }) => length > 0, boot)
    },
    "while it backs off": {
      reach: Effect.fnUntraced(function* (worker, proxy) {
        yield* running(worker)
        proxy.reset()
        yield* worker.waitForLine("Lost the consuming")
      })
    },
    "while it reconnects to a peer that never speaks": {
      patient: false,
      reach: Effect.fnUntraced(function* (worker, proxy) {
        yield* running(worker)
        proxy.mute()
        proxy.reset()
        yield* eventuallyEqual(proxy.dials, 4)
      })
    },
    "while its link is silently dead": { reach: (worker, proxy) => Effect.map(running(worker), proxy.discard) },
    "while its link is stalled": { reach: (worker, proxy) => Effect.map(running(worker), () => proxy.stall()) }
  }

  for (const [name, { before, patient = true, reach }] of Object.entries(situations)) {
    it.live(name, () =>
      Effect.gen(function* () {
        const { proxy, spawn, vhost } = yield* setUp(["endless"])
        before?.(proxy)
        const worker = yield* spawn({ ...config, patient })
        yield* reach(worker, proxy, vhost)
        const dials = proxy.dials()
        yield* worker.signal("SIGTERM")
        yield* worker.waitForLine("nothing is left running", { timeout: "10 seconds" })
        expect((yield* worker.exit).signal).toBeNull()
        expect([proxy.dials(), worker.stderr()]).toEqual([dials, ""])
        proxy.reset()
        yield* eventuallyEqual(vhost.counts("jobs"), { ready: 1, unacked: 0 })
      })
    )
  }
})

describe.concurrent("20 consumers through 50 reconnects", () => {
  it.live("hold as many channels, sockets, listeners and fibers, and as much heap, as before", () =>
    Effect.gen(function* () {
      const vhost = yield* freshVhost
      const proxy = yield* proxyTo(vhost.url)
      const worker = yield* spawnProgram("test/slow/programs/reconnectingWorker.ts", { args: [proxy.url] })
      const linesWith = (start) => worker.lines().filter((line) => line.startsWith(start))
      const wait = { timeout: "90 seconds" }
      let subscriptions = 0
      proxy.intercept(({ method }) => void (method === "basic.consume-ok" && subscriptions++))

      const reconnect = Effect.fnUntraced(function* (round) {
        if (round > 0) proxy.reset()
        yield* eventuallyEqual(() => subscriptions, 20 * (round + 1), wait)
        if (round % 5 !== 0) return
        yield* vhost.client.publishTo("amq.fanout", "", [`"${round}"`])
        yield* eventuallyEqual(() => new Set(linesWith(`done ${round} `)).size, 20, wait)
      })
      const census = Effect.gen(function* () {
        const taken = linesWith("census ").length
        yield* worker.signal("SIGUSR2")
        const line = yield* eventually(() => linesWith("census ")[taken], Boolean, wait)
        return { ...JSON.parse(line.slice("census ".length)), channels: (yield* vhost.channels).length }
      })

      yield* reconnect(0)
      const fresh = yield* census
      for (let round = 1; round <= 10; round++) yield* reconnect(round)
      const before = yield* census
      for (let round = 11; round <= 60; round++) yield* reconnect(round)
      // One leaked fiber for each reconnect would be 50 more. Of a dead connection, not even the last, nothing may stay.
      const flat = (now) =>
        now.fibers < before.fibers + 25 && now.emitters <= fresh.emitters && now.channels <= before.channels
      const after = yield* eventually(census, flat, { description: `no more than ${JSON.stringify([fresh, before])}` })
      expect(after).toMatchObject({ sockets: 2, listeners: before.listeners })
      expect(after.heap - before.heap).toBeLessThan(1_500_000)
      expect([(yield* vhost.consumers).length, proxy.openLinks(), linesWith("warning")]).toEqual([20, 2, []])
    })
  )
})
