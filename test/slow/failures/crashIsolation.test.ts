import { describe, expect, it } from "@effect/vitest"
import { Effect, Latch } from "effect"
import { Publisher } from "effect-rabbitmq"
import { eventually, freshVhost, spawnProgram } from "../../support/index.ts"
import { emptied, jobs, numbered, serviceBehindProxy, startService } from "../../support/failureRig.ts"

const declared = Effect.fnUntraced(function* (contents, definition = {}) {
  const vhost = yield* freshVhost
  const service = yield* startService({ url: vhost.url })
  for (const [name, bodies] of Object.entries(contents)) {
    const publish = (body) => Publisher.publish(jobs(definition, name), body, { messageId: body })
    yield* service.run(Effect.forEach(bodies, publish, { concurrency: "unbounded" }))
  }
  yield* service.close
  return vhost
})

const deadIds = (vhost, queue = "jobs") =>
  Effect.map(vhost.client.takeAll(`${queue}_dlq`), (letters) => letters.map(({ properties }) => properties.messageId))

/** Restarts a worker whenever it dies, until its queues are empty or it has been restarted `limit` times. */
const supervise = Effect.fnUntraced(function* (contents, { broker, consumer, definition, limit = 10 } = {}) {
  const vhost = yield* declared(contents, definition)
  const queues = Object.keys(contents)
  const config = { broker: { url: vhost.url, ...broker }, consumer, definition, queues }
  const empty = Effect.map(Effect.forEach(queues, vhost.counts), (all) => all.every((n) => n.ready + n.unacked === 0))
  const lines = []
  let finished = false
  for (let restarts = 0; restarts <= limit && !finished; restarts++) {
    const worker = yield* spawnProgram("test/slow/programs/faultyWorker.ts", { args: [JSON.stringify(config)] })
    const poll = Effect.andThen(Effect.sleep(200), empty)
    const over = Effect.map(poll, (done) => (finished = done) || !worker.isRunning())
    yield* eventually(over, Boolean, { timeout: "200 seconds", description: "the worker to die or finish" })
    yield* worker.signal("SIGTERM")
    yield* worker.exit
    lines.push(...worker.lines())
  }
  const after = (word) => lines.filter((line) => line.startsWith(word)).map((line) => line.slice(word.length))
  return { vhost, finished, lines, started: after("start "), done: after("done ") }
})

const healthy = numbered("healthy", 9)

describe.concurrent("a message that kills its process", () => {
  for (const [name, concurrency, definition] of [
    ["at concurrency 1", 1],
    ["at concurrency 10", 10],
    ["in a pack", 10, { packing: true }]
  ]) {
    it.live(`is alone in the DLQ within ten restarts, and the log says why, ${name}`, () =>
      Effect.gen(function* () {
        const contents = { jobs: healthy.toSpliced(4, 0, "killer") }
        const { done, finished, lines, vhost } = yield* supervise(contents, {
          consumer: { concurrency, prefetch: 10 },
          definition
        })
        expect(finished).toBe(true)
        expect(yield* deadIds(vhost)).toEqual(["killer"])
        expect(new Set(done)).toEqual(new Set(healthy))
        expect(lines.filter((line) => line.includes("dead-letter queue"))).toEqual([
          expect.stringMatching(/ERROR.*killer of "jobs".*keeps killing its worker/)
        ])
      })
    )
  }

  it.live("is told from a slow healthy message in another queue of the process", () =>
    Effect.gen(function* () {
      const { done, finished, vhost } = yield* supervise({ reports: ["slow"], jobs: ["lateKiller"] })
      expect(finished).toBe(true)
      expect([yield* deadIds(vhost), yield* deadIds(vhost, "reports")]).toEqual([["lateKiller"], []])
      expect(done).toEqual(["slow"])
    })
  )

  it.live("does not convict a slow healthy message in another queue, though more killers follow it", () =>
    Effect.gen(function* () {
      const killers = numbered("lateKiller", 2)
      const { done, finished, vhost } = yield* supervise({ reports: ["slow"], jobs: killers }, { limit: 20 })
      expect(finished).toBe(true)
      expect(yield* deadIds(vhost, "reports")).toEqual([])
      expect((yield* deadIds(vhost)).toSorted()).toEqual(killers)
      expect(done).toEqual(["slow"])
    })
  )

  it.live("is dead-lettered when it blocks the event loop until the broker hangs up", () =>
    Effect.gen(function* () {
      const options = { broker: { heartbeat: "1 second" }, consumer: { concurrency: 10 }, limit: 0 }
      const { done, finished, started, vhost } = yield* supervise({ jobs: ["blocker", ...healthy] }, options)
      expect(finished).toBe(true)
      expect(yield* deadIds(vhost)).toEqual(["blocker"])
      expect(done).toEqual(expect.arrayContaining(healthy))
      expect(started.filter((body) => body === "blocker").length).toBeLessThanOrEqual(10)
    })
  )

  it.live("keeps coming back on a classic queue, which has no count, and nothing is lost", () =>
    Effect.gen(function* () {
      const options = { definition: { type: "classic" }, consumer: { prefetch: 10 }, limit: 7 }
      const { started, vhost } = yield* supervise({ jobs: ["killer", ...healthy] }, options)
      expect(started).toEqual(Array(8).fill("killer"))
      yield* eventually(vhost.counts("jobs"), ({ ready }) => ready === 10)
      expect(yield* deadIds(vhost)).toEqual([])
    })
  )
})

describe.concurrent("a healthy message is not dead-lettered, and spends no retry,", () => {
  const bodies = ["first", "second", "third"]
  const settings = { prefetch: 3, drainTimeout: 0 }

  const finishesAfterwards = Effect.fnUntraced(function* (vhost, expected = bodies) {
    const service = yield* startService({ url: vhost.url })
    const worker = yield* service.consume(jobs(), undefined, settings)
    yield* eventually(
      Effect.zip(vhost.client.depth("jobs_dlq"), Effect.sync(worker.bodies)),
      ([dead, seen]) => dead > 0 || new Set(seen).size === expected.length
    )
    yield* emptied(vhost)
    expect(yield* deadIds(vhost)).toEqual([])
    expect(worker.calls.filter(({ retryCount }) => retryCount > 0)).toEqual([])
    return worker
  })

  /** Gives false, and waits no longer, once there is a dead letter. */
  const runsAgain = (vhost, count) => {
    const before = count()
    const state = Effect.map(vhost.counts("jobs_dlq"), ({ ready }) => (ready > 0 ? "dead" : count() > before && "ran"))
    return Effect.map(eventually(state, Boolean, { timeout: "30 seconds" }), (reached) => reached === "ran")
  }

  it.live("after 25 clean restarts while it runs or is prefetched", () =>
    Effect.gen(function* () {
      const vhost = yield* declared({ jobs: bodies })
      for (let restart = 0; restart < 25; restart++) {
        const service = yield* startService({ url: vhost.url })
        const worker = yield* service.consume(jobs(), () => Effect.never, settings)
        yield* worker.called(1)
        yield* service.close
      }
      expect((yield* finishesAfterwards(vhost)).bodies().toSorted()).toEqual(bodies)
    })
  )

  it.live("after 25 clean restarts that each stop as soon as they have subscribed", () =>
    Effect.gen(function* () {
      const vhost = yield* declared({ jobs: bodies })
      for (let restart = 0; restart < 25; restart++) {
        const service = yield* startService({ url: vhost.url })
        yield* service.consume(jobs(), () => Effect.never, settings)
        yield* service.close
      }
      yield* finishesAfterwards(vhost)
    })
  )

  it.live("after 25 link cuts while it runs or is prefetched", () =>
    Effect.gen(function* () {
      const { proxy, service, vhost } = yield* serviceBehindProxy({}, yield* declared({ jobs: bodies }))
      const worker = yield* service.consume(jobs(), () => Effect.never, settings)
      yield* worker.called(1)
      for (let cut = 0, alive = true; cut < 25 && alive; cut++) {
        proxy.reset()
        alive = yield* runsAgain(vhost, () => worker.calls.length)
      }
      yield* service.close
      yield* finishesAfterwards(vhost)
    })
  )

  it.live("after 25 link cuts while its first run goes on", () =>
    Effect.gen(function* () {
      const { proxy, service, vhost } = yield* serviceBehindProxy({}, yield* declared({ jobs: bodies }))
      const gate = Latch.makeUnsafe()
      let deliveries = 0
      proxy.intercept(({ method }) => void (method === "basic.deliver" && deliveries++))
      const worker = yield* service.consume(jobs(), () => gate.await, { prefetch: 3, drainTimeout: Infinity })
      yield* Effect.addFinalizer(() => gate.open)
      yield* worker.called(1)
      for (let cut = 0, alive = true; cut < 25 && alive; cut++) {
        proxy.reset()
        alive = yield* runsAgain(vhost, () => deliveries)
      }
      yield* gate.open
      yield* emptied(vhost)
      expect(yield* deadIds(vhost)).toEqual([])
      expect(new Set(worker.bodies())).toEqual(new Set(bodies))
    })
  )

  it.live("after 12 outages of a fleet, where another worker is back first each time", () =>
    Effect.gen(function* () {
      const vhost = yield* declared({ jobs: ["first"] })
      const fleet = []
      for (let index = 0; index < 6; index++) {
        const member = yield* serviceBehindProxy({}, vhost)
        fleet.push({ ...member, worker: yield* member.service.consume(jobs(), () => Effect.never, settings) })
      }
      for (let outage = 0, alive = true; outage < 12 && alive; outage++) {
        const { proxy: first, worker } = fleet[outage % fleet.length]
        for (const { proxy } of fleet) proxy.refuse()
        for (const { proxy } of fleet) proxy.reset()
        first.accept()
        alive = yield* runsAgain(vhost, () => worker.calls.length)
      }
      for (const { service } of fleet) yield* service.close
      yield* finishesAfterwards(vhost, ["first"])
    })
  )

  it.live("after 25 link cuts while it is on its way to the worker as a suspect", () =>
    Effect.gen(function* () {
      const { proxy, service, vhost } = yield* serviceBehindProxy({}, yield* declared({ jobs: ["first"] }))
      const worker = yield* service.consume(jobs(), () => Effect.never, settings)
      yield* worker.called(1)
      let cuts = 0
      proxy.intercept(({ bytes, from }) =>
        from === "broker" && bytes.includes("x-crash-suspect") && cuts++ < 25 ? "cut" : "pass"
      )
      for (let alive = true; cuts < 25 && alive;) {
        proxy.reset()
        alive = yield* runsAgain(vhost, () => worker.calls.length)
      }
      yield* service.close
      yield* finishesAfterwards(vhost, ["first"])
    })
  )
})
