import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, Stream } from "effect"
import { Publisher, Topology, Transient } from "effect-rabbitmq"
import { eventually, freshVhost } from "../support/index.ts"
import { jobs, numbered, serviceBehindProxy, startService, stored, takeDeadLetters } from "../support/failureRig.ts"

const Jobs = jobs({ type: "classic" })

describe.concurrent("while the link is stalled", () => {
  const stalled = Effect.gen(function* () {
    const rig = yield* serviceBehindProxy({ maxUnconfirmed: 50 })
    yield* rig.service.run(Publisher.publish(Jobs, "before"))
    rig.proxy.stall()
    // Publishes keep their order, so whatever else was sent is stored before this one is confirmed.
    const resume = Effect.suspend(() => (rig.proxy.resume(), rig.service.run(Publisher.publish(Jobs, "after"))))
    return {
      ...rig,
      storedOnceResumed: Effect.map(Effect.andThen(resume, stored(rig.vhost)), (all) => all.slice(1, -1))
    }
  })

  it.live("every publish ends by its deadline, and one reported as not sent is never sent", () =>
    Effect.gen(function* () {
      const { service, storedOnceResumed } = yield* stalled
      const bodies = numbered("job", 500)
      const publish = (body) => Effect.flip(Publisher.publish(Jobs, body, { timeout: 500 }))
      const errors = yield* service
        .run(Effect.forEach(bodies, publish, { concurrency: "unbounded" }))
        .pipe(Effect.timeout("8 seconds"))
      const withReason = (tag) => bodies.filter((_, index) => errors[index].reason._tag === tag)
      expect([withReason("OutcomeUnknown").length, withReason("NotSent").length]).toEqual([50, 450])
      expect(withReason("OutcomeUnknown")).toEqual(expect.arrayContaining(yield* storedOnceResumed))
    })
  )

  it.live("bodies that outgrow the socket's buffers are stored as they were given", () =>
    Effect.gen(function* () {
      const { proxy, service, vhost } = yield* serviceBehindProxy()
      const [first, ...rest] = numbered("job", 300).map((name) => "".padEnd(60_000, name))
      yield* service.run(Publisher.publish(Jobs, first))
      proxy.stall("client")
      const publishing = yield* Effect.forkScoped(service.run(Publisher.publishAll(Jobs, rest)))
      yield* Effect.sleep(200)
      proxy.resume()
      yield* Fiber.join(publishing)
      expect((yield* stored(vhost)).join() === [first, ...rest].join()).toBe(true)
    })
  )

  it.live("an endless stream is pulled no further than the cap allows, and fails by the deadline", () =>
    Effect.gen(function* () {
      const { service, storedOnceResumed } = yield* stalled
      let pulled = 0
      const endless = Stream.fromEffectRepeat(Effect.sync(() => `job-${pulled++}`))
      const error = yield* Effect.flip(service.run(Stream.run(endless, Publisher.sink(Jobs, { timeout: 500 }))))
      expect(error.progress.confirmed).toBe(0)
      expect(pulled).toBeLessThanOrEqual(200)
      const unknown = error.progress.failed.filter(({ reason }) => reason._tag === "OutcomeUnknown")
      expect(unknown.map(({ index }) => `job-${index}`)).toEqual(expect.arrayContaining(yield* storedOnceResumed))
    })
  )

  it.live("a publish that is interrupted while it waits for room is never sent", () =>
    Effect.gen(function* () {
      const { service, storedOnceResumed } = yield* stalled
      const start = (body) => Effect.forkChild(service.run(Publisher.publish(Jobs, body)), { startImmediately: true })
      yield* Effect.forEach(numbered("job", 50), start)
      yield* Fiber.interrupt(yield* start("withdrawn"))
      expect(yield* storedOnceResumed).toEqual(numbered("job", 50))
    })
  )
})

describe.concurrent("a publish", () => {
  it.live("that timed out waiting for a connection is not sent on the next one", () =>
    Effect.gen(function* () {
      const { proxy, service, vhost } = yield* serviceBehindProxy({ publish: { whenDisconnected: "wait" } })
      proxy.refuse()
      proxy.reset()
      yield* eventually(service.health, ({ publishing }) => publishing.state === "reconnecting")
      const error = yield* Effect.flip(service.run(Publisher.publish(Jobs, "late", { timeout: 100 })))
      expect(error.reason._tag).toBe("NotSent")
      proxy.accept()
      yield* service.run(Publisher.publish(Jobs, "after"))
      expect(yield* stored(vhost)).toEqual(["after"])
    })
  )

  it.live("that is oversized is refused clearly, and 100 small ones around it are delivered", () =>
    Effect.gen(function* () {
      const { service, vhost } = yield* serviceBehindProxy()
      const small = numbered("job", 100)
      const error = yield* Effect.flip(
        service.run(Publisher.publishAll(Jobs, small.toSpliced(50, 0, "x".repeat(2 ** 24))))
      )
      expect(error).toMatchObject({ isRetryable: false, message: expect.stringContaining("16777216") })
      expect(error.progress).toMatchObject({ confirmed: 100, failed: [{ index: 50 }] })
      expect(yield* stored(vhost)).toEqual(small)
    })
  )
})

describe.concurrent("a user without the configure permission", () => {
  const ways = { "the Broker": [{ declare: false }, {}], "the definition": [{}, { declare: false }] }

  for (const [where, [broker, definition]] of Object.entries(ways)) {
    it.live(`publishes, retries and dead-letters on ready-made queues, with declaring off in ${where}`, () =>
      Effect.gen(function* () {
        const vhost = yield* freshVhost
        const queue = jobs(definition)
        yield* (yield* startService({ url: vhost.url })).run(Topology.declare(queue))
        const user = yield* vhost.addUser({ configure: "^$", write: "^jobs", read: "^jobs" })
        const service = yield* startService({ url: user.url, ...broker })
        const worker = yield* service.consume(queue, () => Effect.fail(new Transient()))
        yield* vhost.closeConnections()
        yield* eventually(
          service.health,
          (now) => now.healthy && now.publishing.reconnects + now.consuming.reconnects === 2
        )
        yield* service.run(Publisher.publish(queue, "job"))
        expect(yield* takeDeadLetters(vhost, 1)).toHaveLength(1)
        expect(worker.calls).toHaveLength(2)
        expect(service.logs.text()).not.toMatch(/ACCESS.REFUSED/)
      })
    )
  }

  it.live("is told to switch declaring off", () =>
    Effect.gen(function* () {
      const user = yield* (yield* freshVhost).addUser({ configure: "^$" })
      const service = yield* startService({ url: user.url })
      const error = yield* Effect.flip(service.consume(jobs()))
      expect(error).toMatchObject({ reason: { _tag: "AccessRefused" }, message: expect.stringMatching(/declar/) })
    })
  )
})
