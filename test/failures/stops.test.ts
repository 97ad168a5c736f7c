import { describe, expect, it } from "@effect/vitest"
import { Effect, Schedule, Stream } from "effect"
import { Health, Publisher } from "effect-rabbitmq"
import { eventually, eventuallyEqual, freshVhost, proxyTo } from "../support/index.ts"
import {
  emptied,
  enqueue,
  failOnce,
  jobs,
  jobsOfKind,
  numbered,
  serviceBehindProxy,
  startService
} from "../support/failureRig.ts"

/** Collects each later change of `healthy`. */
const watchHealth = Effect.fnUntraced(function* (service) {
  const seen = []
  const changes = Stream.changes(Stream.map(Health.changes, ({ healthy }) => healthy))
  yield* Effect.forkScoped(service.run(Stream.runForEach(changes, (healthy) => Effect.sync(() => seen.push(healthy)))))
  yield* eventuallyEqual(() => seen, [true])
  return () => seen.slice(1)
})

describe.concurrent("a consumer", () => {
  it.live("never pauses when a publish to a missing exchange closes a channel", () =>
    Effect.gen(function* () {
      const { proxy, service } = yield* serviceBehindProxy()
      const worker = yield* service.consume(jobs())
      const changes = yield* watchHealth(service)
      const astray = Publisher.publishRaw({ exchange: "missing", routingKey: "key", body: Buffer.from("1") })
      const bodies = numbered("job", 20)
      const publishes = bodies.flatMap((body) => [Publisher.publish(jobs(), body), Effect.flip(astray)])
      const results = yield* service.run(Effect.all(publishes, { concurrency: "unbounded" }))
      for (const error of results.filter((_, index) => index % 2 === 1)) {
        expect(error).toMatchObject({ isRetryable: false, message: expect.stringContaining("no exchange 'missing'") })
      }
      expect(yield* worker.called(20)).toEqual(bodies)
      expect([changes(), proxy.dials()]).toEqual([[], 2])
    })
  )

  for (const type of ["quorum", "classic"]) {
    it.live(`turns unhealthy when its ${type} queue is deleted, declares it with its bindings, and resumes`, () =>
      Effect.gen(function* () {
        const { service, vhost } = yield* serviceBehindProxy()
        const worker = yield* service.consume(
          jobs({ type, bindings: [{ exchange: "amq.topic", keys: ["a.*"] }] }),
          failOnce
        )
        const changes = yield* watchHealth(service)
        yield* vhost.client.deleteQueue("jobs")
        yield* eventuallyEqual(changes, [false, true])
        yield* vhost.client.publishTo("amq.topic", "a.b", ['"job"'])
        expect(yield* worker.called(2)).toEqual(["job", "job"])
        expect(service.logs.at("WARN").join()).toContain("cancelled")
      })
    )
  }

  it.live("stays unhealthy while its external queue is gone, and resumes once the owner has declared it", () =>
    Effect.gen(function* () {
      const { service, vhost } = yield* serviceBehindProxy()
      const worker = yield* service.consume(yield* jobsOfKind(vhost, "external"), failOnce)
      yield* vhost.client.deleteQueue("jobs")
      yield* eventually(service.logs.text, (text) => text.includes("no queue 'jobs'"))
      expect([(yield* service.health).healthy, yield* vhost.queue("jobs")]).toEqual([false, null])
      yield* vhost.client.declareQueue("jobs")
      yield* enqueue(vhost, ["job"])
      expect(yield* worker.called(2)).toEqual(["job", "job"])
    })
  )

  it.live("notices a silently dead link within three heartbeats, destroys its sockets, and resumes", () =>
    Effect.gen(function* () {
      const { proxy, service, vhost } = yield* serviceBehindProxy({ heartbeat: "2 seconds" })
      const worker = yield* service.consume(jobs())
      const changes = yield* watchHealth(service)
      proxy.discard()
      // A timer in this process is as late as the library's own on a busy machine.
      yield* Effect.raceFirst(
        eventually(() => changes().length > 0),
        Effect.repeat(Effect.sleep("2200 millis"), { times: 2 })
      )
      expect(changes()[0]).toBe(false)
      yield* eventuallyEqual(() => [proxy.dials(), proxy.openLinks()], [4, 2])
      yield* enqueue(vhost, ["job"])
      expect(yield* worker.called(1)).toEqual(["job"])
    })
  )

  it.live("resumes after an operator has closed its connections", () =>
    Effect.gen(function* () {
      const { proxy, service, vhost } = yield* serviceBehindProxy()
      const worker = yield* service.consume(jobs(), failOnce)
      yield* vhost.closeConnections()
      yield* eventuallyEqual(() => [proxy.dials(), proxy.openLinks()], [4, 2])
      yield* enqueue(vhost, ["job"])
      expect(yield* worker.called(2)).toEqual(["job", "job"])
      expect(service.logs.at("WARN").join()).toContain("closed by an operator")
    })
  )

  for (const reconnect of [Schedule.recurs(2), false]) {
    it.live(`under a Layer tells the program when reconnecting ${reconnect ? "gives up" : "is off"}`, () =>
      Effect.gen(function* () {
        const { proxy, service } = yield* serviceBehindProxy({ reconnect })
        const worker = yield* service.consume(jobs())
        proxy.refuse()
        proxy.reset()
        expect((yield* worker.failure).reason._tag).toBe("GaveUp")
        expect(yield* service.health).toMatchObject({ healthy: false, consumers: [{ state: "failed" }] })
        expect(service.logs.at("ERROR").join()).toContain("for good")
      })
    )
  }

  it.live("under a Layer tells the program when only the publishing connection is lost for good", () =>
    Effect.gen(function* () {
      const { service, vhost } = yield* serviceBehindProxy({ reconnect: false })
      const worker = yield* service.consume(jobs())
      yield* vhost.closeConnections("publishing")
      expect((yield* worker.failure).reason._tag).toBe("GaveUp")
    })
  )
})

const handshake = ["connection.start", "connection.tune", "connection.open"]
const subscribing = ["channel.open", "basic.qos", "basic.consume"]
const declaring = ["exchange.declare", "queue.declare", "queue.bind"]
const withReplies = (methods) => methods.flatMap((method) => [method, `${method}-ok`])

describe.concurrent("a link that is cut at each step of set-up leaves one connection per role and one consumer", () => {
  const settlesDown = Effect.fnUntraced(function* ({ proxy, service, vhost }, worker, step) {
    const census = Effect.all({
      step: Effect.succeed(step),
      healthy: Effect.map(service.health, ({ healthy }) => healthy),
      names: Effect.map(vhost.connections, (all) => all.map(({ name }) => name).toSorted()),
      consumers: Effect.map(vhost.consumers, ({ length }) => length),
      sockets: Effect.sync(proxy.openLinks)
    })
    const names = ["effect-rabbitmq (consuming)", "effect-rabbitmq (publishing)"]
    yield* eventuallyEqual(census, { step, healthy: true, names, consumers: 1, sockets: 2 })
    yield* enqueue(vhost, [step])
    yield* eventually(worker.bodies, (bodies) => bodies.includes(step))
    yield* emptied(vhost)
  })

  // The first qos ends the declarations, and the second sets the prefetch.
  const steps = [...withReplies([...handshake, ...subscribing]), ...declaring, "basic.qos #2", "basic.qos-ok #2"]
  const reaches = (step) => {
    const [wanted, nth = 1] = step.split(" #")
    let seen = 0
    return ({ method }) => method === wanted && ++seen === Number(nth)
  }

  it.live("at the start", () =>
    Effect.gen(function* () {
      const vhost = yield* freshVhost
      const proxy = yield* proxyTo(vhost.url)
      for (const step of steps) {
        const cut = proxy.cutWhen(reaches(step))
        const service = yield* startService({ url: proxy.url, waitAtStart: "30 seconds" })
        const worker = yield* service.consume(jobs({ type: "classic" }))
        yield* Effect.promise(() => cut)
        yield* settlesDown({ proxy, service, vhost }, worker, step)
        yield* service.close
      }
    })
  )

  it.live("on reconnecting", () =>
    Effect.gen(function* () {
      const rig = yield* serviceBehindProxy()
      const worker = yield* rig.service.consume(jobs())
      for (const step of steps) {
        rig.proxy.reset()
        yield* Effect.promise(() => rig.proxy.cutWhen(reaches(step), "passThenCut"))
        yield* settlesDown(rig, worker, step)
      }
    })
  )
})
