import { afterAll, beforeAll, describe, expect, it } from "@effect/vitest"
import { Effect, Latch } from "effect"
import { Permanent, Publisher, Transient } from "effect-rabbitmq"
import { startNode } from "../../../scripts/rabbitmq/launch.ts"
import { eventually, eventuallyEqual, spawnProgram, vhostOn } from "../../support/index.ts"
import {
  emptied,
  enqueue,
  failOnce,
  jobs,
  jobsOfKind,
  numbered,
  queueKinds,
  serviceBehindProxy,
  startService,
  stored,
  takeDeadLetters
} from "../../support/failureRig.ts"

const MAX_MESSAGE_SIZE = 65_536

let node
beforeAll(async () => {
  node = await startNode({ config: [`max_message_size = ${MAX_MESSAGE_SIZE}`] })
})
afterAll(() => node?.dispose())

const start = Effect.fnUntraced(function* (options = {}) {
  return yield* serviceBehindProxy(options, yield* vhostOn(node))
})

const whileSet = (set, value, usual) =>
  Effect.acquireRelease(
    Effect.promise(() => set(value)),
    () => Effect.promise(() => set(usual))
  )

describe.concurrent("on a broker with a max_message_size below the library's limit", () => {
  const huge = "x".repeat(MAX_MESSAGE_SIZE)
  const small = numbered("job", 100)

  it.live("one oversized message among 100 is refused clearly, and the others are delivered once, in order", () =>
    Effect.gen(function* () {
      const { service, vhost } = yield* start()
      const error = yield* Effect.flip(service.run(Publisher.publishAll(jobs(), small.toSpliced(50, 0, huge))))
      expect(error).toMatchObject({ isRetryable: false, message: expect.stringContaining(`${MAX_MESSAGE_SIZE}`) })
      expect(error.progress).toMatchObject({ confirmed: 100, failed: [{ index: 50 }] })
      expect(yield* stored(vhost)).toEqual(small)
    })
  )

  it.live("oversized messages of several sizes among concurrent publishes harm no other", () =>
    Effect.gen(function* () {
      const { service, vhost } = yield* start()
      const bodies = small.flatMap((body, index) => (index % 10 === 5 ? [body, huge + "x".repeat(index % 3)] : [body]))
      const publish = (body) =>
        Effect.match(Publisher.publish(jobs(), body), { onSuccess: () => "ok", onFailure: ({ reason }) => reason._tag })
      const outcomes = yield* service.run(Effect.forEach(bodies, publish, { concurrency: "unbounded" }))
      expect(outcomes).toEqual(bodies.map((body) => (body.startsWith("job") ? "ok" : "Refused")))
      expect(yield* stored(vhost)).toEqual(small)
    })
  )
})

describe("a message that was queued before max_message_size was lowered", () => {
  it.live("goes untouched to the DLQ when its retry copy is refused", () =>
    Effect.gen(function* () {
      const { service, vhost } = yield* start()
      const gate = Latch.makeUnsafe()
      const worker = yield* service.consume(jobs(), (body, delivery) =>
        Effect.andThen(gate.await, failOnce(body, delivery))
      )
      const setLimit = (Size) =>
        node.admin.evaluate(
          "application:set_env(rabbit, max_message_size, Size), persistent_term:put(max_message_size, Size)",
          { Size }
        )
      const body = JSON.stringify("x".repeat(2 * MAX_MESSAGE_SIZE))
      yield* Effect.scoped(
        Effect.andThen(whileSet(setLimit, 4 * MAX_MESSAGE_SIZE, MAX_MESSAGE_SIZE), vhost.client.publish("jobs", body))
      )
      yield* enqueue(vhost, ["next"])
      yield* gate.open
      expect((yield* takeDeadLetters(vhost, 1)).map(({ text }) => text === body)).toEqual([true])
      expect((yield* worker.called(3)).slice(1)).toEqual(["next", "next"])
    })
  )
})

describe("a retry that expires while the main queue refuses publishes", () => {
  // The broker offers a refused dead letter again on this timer, which is three minutes by default.
  const setRedelivery = (Millis) =>
    node.admin.evaluate("application:set_env(rabbit, dead_letter_worker_publisher_confirm_timeout, Millis)", { Millis })

  it.live("arrives once there is room", () =>
    Effect.gen(function* () {
      yield* whileSet(setRedelivery, 1000, 180_000)
      const { service, vhost } = yield* start()
      const queue = jobs({ retry: { delays: ["3 seconds"] }, arguments: { "x-max-length": 2 } })
      const first = yield* service.consume(queue, failOnce)
      yield* enqueue(vhost, ["flaky"])
      yield* eventuallyEqual(vhost.client.depth("jobs_retry_3s"), 1)
      yield* first.stop
      yield* eventually(
        Effect.flip(service.run(Publisher.publish(queue, "filler"))),
        ({ reason }) => reason._tag === "Refused"
      )
      const full = yield* vhost.counts("jobs")
      yield* eventuallyEqual(vhost.counts("jobs_retry_3s"), { ready: 0, unacked: 0 })
      yield* Effect.sleep("1500 millis")
      expect(yield* vhost.counts("jobs")).toEqual(full)

      const second = yield* service.consume(queue)
      yield* eventually(() => second.calls.some(({ body, retryCount }) => body === "flaky" && retryCount === 1))
    })
  )
})

describe("a handler that outlasts the broker's ack timeout", () => {
  for (const type of ["quorum", "classic"]) {
    it.live(`on a ${type} queue is ended, the reason is logged, and work resumes`, () =>
      Effect.gen(function* () {
        yield* whileSet(node.admin.setConsumerTimeout, 1000, 1_800_000)
        const { service, vhost } = yield* start()
        const events = []
        const note = (event) => Effect.sync(() => events.push(event))
        const handler = (body, { redelivered }) =>
          body === "stuck" && !redelivered ? Effect.onInterrupt(Effect.never, () => note("interrupted")) : note(body)
        yield* service.consume(jobs({ type }), handler, { drainTimeout: 200 })
        yield* enqueue(vhost, ["stuck", "next"])
        yield* eventually(() => events.includes("stuck") && events.includes("next"), Boolean, { timeout: "30 seconds" })
        expect(events[0]).toBe("interrupted")
        expect(service.logs.at("WARN").join()).toMatch(/acknowledgement.*timed out/)
        yield* emptied(vhost)
      })
    )
  }
})

describe("under a memory alarm", () => {
  const alarm = Effect.suspend(() => whileSet(node.admin.setMemoryAlarm, true, false))

  /** A worker that holds `bodies` when the alarm comes, with a publish pending. */
  const blockedWorker = Effect.fnUntraced(function* (bodies, settings) {
    const { proxy, service, vhost } = yield* start()
    const gate = Latch.makeUnsafe()
    const outcome = (body, delivery) =>
      body === "flaky" ? failOnce(body, delivery) : body === "bad" ? Effect.fail(new Permanent()) : Effect.void
    const worker = yield* service.consume(jobs(), (...call) => Effect.andThen(gate.await, outcome(...call)), settings)
    yield* service.run(Publisher.publishAll(jobs(), bodies))
    yield* alarm
    yield* Effect.forkScoped(
      service.run(Effect.ignore(Publisher.publish(jobs({}, "other"), "pending", { timeout: "1 minute" })))
    )
    yield* eventually(service.health, ({ blocked, healthy }) => blocked && !healthy)
    yield* gate.open
    return { proxy, service, vhost, worker }
  })

  it.live("successful handlers ack, health says blocked, and shutdown meets its deadline with nothing lost", () =>
    Effect.gen(function* () {
      const bodies = ["flaky", "bad", "flaky", ...numbered("good", 50)]
      const { proxy, service, vhost } = yield* blockedWorker(bodies, { concurrency: 4, drainTimeout: "1 second" })
      yield* eventuallyEqual(vhost.counts("jobs"), { ready: 0, unacked: 2 })
      const before = performance.now()
      yield* service.close
      expect(performance.now() - before).toBeLessThan(6000)
      yield* eventuallyEqual(vhost.counts("jobs"), { ready: 2, unacked: 0 })
      yield* eventuallyEqual(proxy.openLinks, 0)
    })
  )

  it.live("a failed message waits, and is retried once when the alarm ends", () =>
    Effect.gen(function* () {
      const { service, vhost, worker } = yield* blockedWorker(["flaky", "good"], { concurrency: 2 })
      yield* eventuallyEqual(vhost.counts("jobs"), { ready: 0, unacked: 1 })
      yield* Effect.promise(() => node.admin.setMemoryAlarm(false))
      yield* service.healthy
      yield* worker.called(3)
      for (const queue of ["jobs_retry_100ms", "jobs"]) yield* emptied(vhost, queue)
      expect(worker.bodies()).toEqual(["flaky", "good", "flaky"])
    })
  )

  it.live("a process that gets SIGTERM exits by itself within the drain deadline", () =>
    Effect.gen(function* () {
      const { proxy, service, vhost } = yield* start()
      yield* service.run(Publisher.publish(jobs(), "failing"))
      yield* service.close
      yield* alarm
      const config = { broker: { url: proxy.url }, consumer: { drainTimeout: 1000 } }
      const worker = yield* spawnProgram("test/slow/programs/faultyWorker.ts", { args: [JSON.stringify(config)] })
      yield* worker.waitForLine("has blocked")
      const dials = proxy.dials()
      yield* worker.signal("SIGTERM")
      expect((yield* Effect.timeout(worker.exit, "8 seconds")).signal).toBeNull()
      expect(proxy.dials()).toBe(dials)
      yield* eventuallyEqual(vhost.counts("jobs"), { ready: 1, unacked: 0 })
    })
  )
})

describe("a broker that is killed", () => {
  it.live("still has its waiting retries and its dead letters afterwards, and the workers resume", () =>
    Effect.gen(function* () {
      const handler = (body) =>
        body === "after" ? Effect.void : Effect.fail(body === "bad" ? new Permanent() : new Transient())
      const rigs = yield* Effect.forEach(
        queueKinds,
        Effect.fnUntraced(function* (kind) {
          const vhost = yield* vhostOn(node)
          const service = yield* startService({ url: vhost.url })
          const worker = yield* service.consume(
            yield* jobsOfKind(vhost, kind, { retry: { delays: ["1 hour"] } }),
            handler
          )
          yield* enqueue(vhost, ["flaky", "bad"])
          yield* emptied(vhost)
          yield* eventuallyEqual(vhost.client.depth("jobs_dlq"), 1)
          return { vhost, worker }
        })
      )
      yield* Effect.promise(() => node.kill().then(node.start))
      for (const { vhost, worker } of rigs) {
        for (const [queue, body] of [
          ["jobs_retry_1h", '"flaky"'],
          ["jobs_dlq", '"bad"']
        ]) {
          // An ack that the broker had not stored yet makes a second copy.
          expect(new Set((yield* takeDeadLetters(vhost, 1, queue)).map(({ text }) => text))).toEqual(new Set([body]))
        }
        yield* enqueue(vhost, ["after"])
        yield* eventually(worker.bodies, (bodies) => bodies.includes("after"), { timeout: "90 seconds" })
      }
    })
  )
})

const death = (queue, reason) => ({
  queue,
  reason,
  count: { "!": "int64", value: 1 },
  exchange: "jobs_routes",
  "routing-keys": [queue],
  time: { "!": "timestamp", value: 1_700_000_000 }
})

const deathHeaders = {
  "that claim a cycle": [death("jobs_retry_100ms", "expired"), death("jobs", "expired")],
  "that are text": "yesterday",
  "that are a list of numbers": [1, 2],
  "whose entries lack fields": [{}, { queue: 7 }],
  "whose count is text": [{ ...death("jobs", "rejected"), count: "1" }],
  "whose routing keys are text": [{ ...death("jobs", "rejected"), "routing-keys": "jobs" }]
}

// These come last: RabbitMQ 3.10 stops dead-lettering in every vhost once it has choked on such a header.
describe.concurrent.each(Object.keys(deathHeaders))("a message with death headers %s", (shape) => {
  const options = { headers: { "x-death": deathHeaders[shape], "x-first-death-queue": 7, "x-delivery-count": 99 } }

  it.live("is retried once and succeeds", () =>
    Effect.gen(function* () {
      const { service, vhost } = yield* start()
      const worker = yield* service.consume(jobs(), failOnce)
      yield* vhost.client.publish("jobs", '"job"', options)
      yield* worker.called(2)
      yield* emptied(vhost)
      expect(worker.calls.map(({ retryCount }) => retryCount)).toEqual([0, 1])
    })
  )

  it.live("reaches the DLQ when it fails for good, and so does the next", () =>
    Effect.gen(function* () {
      const { service, vhost } = yield* start()
      yield* service.consume(jobs(), () => Effect.fail(new Permanent()))
      yield* vhost.client.publishAll("jobs", ['"odd"', '"plain"'], (index) => (index === 0 ? options : {}))
      expect((yield* takeDeadLetters(vhost, 2)).map(({ text }) => text).toSorted()).toEqual(['"odd"', '"plain"'])
    })
  )
})
