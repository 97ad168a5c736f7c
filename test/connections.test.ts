import { describe, expect, it } from "@effect/vitest"
import { Context, Data, Effect, Fiber, Redacted, Schema, Tracer } from "effect"
import { Broker, Consumer, Health, Publisher, WorkQueue } from "effect-rabbitmq"
import { randomUUID } from "node:crypto"
import { everyPrintOf, withEnvironment } from "./support/environment.ts"
import { captureLogs, eventually, eventuallyEqual, freshVhost, proxyTo, sharedNode } from "./support/index.ts"

const Jobs = WorkQueue.make("jobs", { schema: Schema.String, type: "classic", retry: { delays: [] } })
const quietly = Effect.provide(captureLogs().layer)
const reconnect = Broker.backoff({ initialDelay: 20, maxDelay: 100 })

const addresses = Effect.map(Health.check, ({ consuming, publishing }) => [publishing.address, consuming.address])
const bothAt = ({ port }) => [`127.0.0.1:${port}`, `127.0.0.1:${port}`]
const failureOf = (options) => Effect.flip(Effect.scoped(Broker.make(options)))

describe.concurrent("several hosts", () => {
  it.live("carry on with the next when one is lost, and come round again", () =>
    Effect.gen(function* () {
      const vhost = yield* freshVhost
      const [down, first, second] = yield* Effect.forEach([1, 2, 3], () => proxyTo(vhost.url))
      down.refuse()
      const handled = new Set()
      const roundTripAt = Effect.fnUntraced(function* (proxy, body) {
        yield* eventuallyEqual(addresses, bothAt(proxy))
        yield* Publisher.publish(Jobs, body)
        yield* eventually(() => handled.has(body))
      })
      yield* Effect.gen(function* () {
        yield* Effect.forkChild(Consumer.run(Jobs, (body) => Effect.sync(() => handled.add(body))))
        yield* roundTripAt(first, "one")
        first.reset()
        yield* roundTripAt(second, "two")
        second.refuse()
        second.reset()
        yield* roundTripAt(first, "three")
      }).pipe(
        Effect.provide(Broker.layer({ url: [down.url, Redacted.make(first.url), second.url], reconnect })),
        quietly
      )
    })
  )

  it.live("pass over a peer that accepts TCP and never speaks, and leave it no socket", () =>
    Effect.gen(function* () {
      const vhost = yield* freshVhost
      const [silent, good] = yield* Effect.all([proxyTo(vhost.url), proxyTo(vhost.url)])
      silent.mute()
      const options = { url: [silent.url, good.url], connectTimeout: "1 second", waitAtStart: "40 seconds" }
      yield* Effect.gen(function* () {
        expect(yield* addresses).toEqual(bothAt(good))
        expect(silent.dials()).toBeGreaterThanOrEqual(2)
        yield* eventuallyEqual(silent.openLinks, 0)
      }).pipe(Effect.provide(Broker.layer(options)), quietly)
    })
  )

  it.live("are all named when none answers", () =>
    Effect.gen(function* () {
      const vhost = yield* freshVhost
      const [silent, down] = yield* Effect.all([proxyTo(vhost.url), proxyTo(vhost.url)])
      silent.mute()
      down.refuse()
      const error = yield* failureOf({ host: [bothAt(silent)[0], bothAt(down)[0]], connectTimeout: 200 })
      expect(error).toMatchObject({ reason: { _tag: "Unreachable" }, isRetryable: true })
      expect(error.message).toMatch(new RegExp(`:${silent.port}: no answer in 200 ms; .*:${down.port}: `))
      yield* eventuallyEqual(silent.openLinks, 0)
    })
  )
})

describe.concurrent("waitAtStart", () => {
  it.live("waits for a broker that comes up late", () =>
    Effect.gen(function* () {
      const proxy = yield* proxyTo((yield* freshVhost).url)
      const logs = captureLogs()
      proxy.refuse()
      const service = yield* Health.check.pipe(
        Effect.provide(Broker.layer({ url: proxy.url, waitAtStart: "40 seconds" })),
        Effect.provide(logs.layer),
        Effect.forkChild
      )
      yield* eventually(() => proxy.dials() >= 4)
      proxy.accept()
      expect((yield* Fiber.join(service)).connected).toBe(true)
      expect(logs.at("WARN")[0]).toContain("Waiting for RabbitMQ")
    })
  )

  it.live("ends, and is off by default", () =>
    Effect.gen(function* () {
      const proxy = yield* proxyTo((yield* freshVhost).url)
      proxy.refuse()
      expect((yield* failureOf({ url: proxy.url })).reason._tag).toBe("Unreachable")
      expect(proxy.dials()).toBeLessThanOrEqual(2)
      const start = Date.now()
      expect((yield* quietly(failureOf({ url: proxy.url, waitAtStart: 500 }))).reason._tag).toBe("Unreachable")
      expect(Date.now() - start).toBeGreaterThanOrEqual(490)
    })
  )
})

describe.concurrent("a credentials Effect", () => {
  class Vault extends Context.Service()("Vault") {}
  class Sealed extends Data.TaggedError("Sealed") {}

  it.live("runs at each connect, so a rotated login is picked up, even after it has failed", () =>
    Effect.gen(function* () {
      const { admin } = yield* sharedNode
      const vhost = yield* freshVhost
      const [old, next] = yield* Effect.all([vhost.addUser(), vhost.addUser()])
      const loginOf = ({ name, password }) => Effect.succeed({ username: name, password: Redacted.make(password) })
      const vault = { login: loginOf(old) }
      const credentials = Vault.use(({ login }) => login)
      const users = Effect.map(vhost.connections, (all) => all.map(({ user }) => user))
      const lastError = Effect.map(Health.check, ({ publishing }) => publishing.error)
      const logs = captureLogs()

      yield* Effect.gen(function* () {
        expect(yield* users).toEqual([old.name, old.name])
        yield* Effect.promise(() => admin.deleteUser(old.name))
        yield* vhost.closeConnections()
        yield* eventually(lastError, (error) => error?.includes("refused the user"))
        vault.login = new Sealed({ message: `cannot unwrap ${next.password}` })
        yield* eventuallyEqual(lastError, "The credentials Effect failed with Sealed")
        vault.login = loginOf(next)
        yield* eventually(Health.check, ({ connected }) => connected)
        expect(yield* users).toEqual([next.name, next.name])
        yield* Publisher.publish(Jobs, "after the rotation")
      }).pipe(
        Effect.provide(Broker.layer({ url: vhost.url, credentials, reconnect })),
        Effect.provideService(Vault, vault),
        Effect.provide(logs.layer)
      )
      expect(logs.text()).toContain("Sealed")
      expect(logs.text()).not.toMatch(new RegExp(`${old.password}|${next.password}`))
    })
  )

  it.live("that hangs is blamed, and not the broker", () =>
    Effect.gen(function* () {
      const error = yield* failureOf({ url: (yield* freshVhost).url, credentials: Effect.never, connectTimeout: 50 })
      expect(error.reason._tag).toBe("CredentialsUnavailable")
    })
  )
})

describe.concurrent("any password and vhost", () => {
  it.live.each(["p@ss:w/rd?#[]&=+,; amqp://", "100%25 %2F%", ' "pässwörd" 密码😀\\ '])("works: %j", (text) =>
    Effect.gen(function* () {
      const { admin, url: nodeUrl } = yield* sharedNode
      const { host } = new URL(nodeUrl)
      const [username, vhost] = [`a@b:${randomUUID()}`, `/${text}/${randomUUID()}`]
      yield* Effect.acquireRelease(
        Effect.promise(() => admin.addVhost(vhost)),
        () => Effect.promise(() => admin.deleteVhost(vhost))
      )
      yield* Effect.promise(() => admin.addUser(username, text).then(() => admin.setPermissions(vhost, username)))
      const [user, password, path] = [username, text, vhost].map(encodeURIComponent)
      const url = `amqp://${user}:${password}@${host}/${path}`
      const fields = { RABBITMQ_USER: username, RABBITMQ_PASSWORD: text, RABBITMQ_VHOST: vhost }

      const send = (layer) => Effect.provide(Publisher.publish(Jobs, "job"), layer)
      yield* send(Broker.layer({ host, username, password: text, vhost }))
      yield* send(Broker.layer({ url }))
      for (const environment of [
        { RABBITMQ_URL: url },
        { RABBITMQ_HOST: host, ...fields },
        { RABBITMQ_URL: `amqp://${host}`, ...fields }
      ]) {
        yield* withEnvironment(environment)(send(Broker.layerConfig()))
      }
      expect(yield* Effect.promise(() => admin.queue(vhost, "jobs"))).toMatchObject({ ready: 5 })
    })
  )
})

describe.concurrent("a wrong login at boot", () => {
  const password = "hunter2"

  it.live.each(
    [
      ["a wrong password", "AuthenticationFailed", (url) => url.replace(password, `${password}x`)],
      ["a vhost that does not exist", "VhostRefused", (url) => `${url}x`],
      ["a vhost that the user may not enter", "VhostRefused", (url) => url.replace(/[^/]*$/, "")],
      ["a URL with a slash in its password", "InvalidOption", (url) => url.replace(password, `12/${password}`)],
      ["a URL with a bad escape", "InvalidOption", (url) => url.replace(password, `${password}%`)],
      ["a URL without its @", "InvalidOption", (url) => url.replace("@", "")],
      ["a URL without its scheme", "InvalidOption", (url) => url.replace("amqp://", "")]
    ].map(([name, tag, spoil]) => ({ name, tag, spoil }))
  )("fails at once, and shows the password nowhere: $name", ({ spoil, tag }) =>
    Effect.gen(function* () {
      const user = yield* (yield* freshVhost).addUser({}, password)
      const proxy = yield* proxyTo(user.url)
      const logs = captureLogs()
      const spans = []
      const tracer = Tracer.make({ span: (options) => spans[spans.push(new Tracer.NativeSpan(options)) - 1] })
      const error = yield* Effect.scoped(Broker.make({ url: spoil(proxy.url), waitAtStart: "1 hour" })).pipe(
        Effect.tapCause(Effect.logError),
        Effect.withSpan("boot"),
        Effect.withTracer(tracer),
        Effect.provide(logs.layer),
        Effect.flip
      )
      expect(error).toMatchObject({ reason: { _tag: tag }, isRetryable: false })
      expect(proxy.dials()).toBeLessThanOrEqual(2)
      const recorded = spans.map(({ attributes, events, name, status }) => [name, [...attributes], events, status.exit])
      const printed = [error, logs.entries, recorded].map(everyPrintOf)
      for (const text of printed) {
        expect(text).toContain(tag === "InvalidOption" ? "Invalid url" : "refused the")
        expect(text).not.toContain(password)
      }
      yield* eventuallyEqual(proxy.openLinks, 0)
    })
  )
})
