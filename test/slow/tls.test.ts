import { expect, layer } from "@effect/vitest"
import { Context, Effect, Layer, Redacted, Schema } from "effect"
import { Broker, Consumer, Health, Publisher, WorkQueue } from "effect-rabbitmq"
import { createPrivateKey } from "node:crypto"
import { makeCertificates } from "../../scripts/rabbitmq/certificates.ts"
import { makeTempDirectory } from "../../scripts/system/process.ts"
import { everyPrintOf, withEnvironment } from "../support/environment.ts"
import { captureLogs, eventually, eventuallyEqual, privateNode, proxyTo, vhostOn } from "../support/index.ts"

const Jobs = WorkQueue.make("jobs", { schema: Schema.String })

class Site extends Context.Service()("Site") {}

const enableCertificateLogin = `
  File = rabbit_plugins:enabled_plugins_file(),
  ok = file:write_file(File, "[rabbitmq_auth_mechanism_ssl]."),
  {ok, _, _} = rabbit_plugins:ensure(File),
  ok`

const site = Effect.gen(function* () {
  const config = ["auth_mechanisms.1 = PLAIN", "auth_mechanisms.2 = EXTERNAL", "ssl_cert_login_from = common_name"]
  const directory = yield* Effect.acquireRelease(Effect.sync(makeTempDirectory), ({ remove }) => Effect.sync(remove))
  const [node, stranger] = yield* Effect.all(
    [privateNode({ tls: "mutual", config }), Effect.promise(() => makeCertificates(directory.path))],
    { concurrency: 2 }
  )
  const { ca, cert, key } = node.tls
  return { node, stranger, tls: { ca, cert, key: Redacted.make(key) } }
})

/** Sends a message through the Broker, and gives the connections as RabbitMQ sees them. */
const roundTrip = Effect.fnUntraced(function* (vhost) {
  const handled = []
  yield* Publisher.publish(Jobs, "over TLS")
  yield* Effect.forkChild(Consumer.run(Jobs, (body) => Effect.sync(() => handled.push(body))))
  yield* eventuallyEqual(() => handled, ["over TLS"])
  // The broker can list a TLS connection for 5 s after it was reset.
  return (yield* eventually(vhost.connections, ({ length }) => length <= 2)).map(({ tls, user }) => ({ tls, user }))
})

const twice = (user) => Array.from({ length: 2 }, () => ({ tls: true, user }))
const failureOf = (options) => Effect.flip(Effect.scoped(Broker.make(options)))

layer(Layer.effect(Site, site), { excludeTestServices: true, timeout: "3 minutes" })("TLS with a private CA", (it) => {
  it.effect.each(["localhost", "127.0.0.1"])("connects to %s with a client certificate", (host) =>
    Effect.gen(function* () {
      const { node, tls } = yield* Site
      const vhost = yield* vhostOn(node)
      const url = `amqps://${host}:${node.tls.port}/${vhost.name}`
      expect(yield* Effect.provide(roundTrip(vhost), Broker.layer({ url, tls }))).toEqual(twice("guest"))
    })
  )

  it.effect("is switched on by the environment, with an encrypted key, and comes back after a cut", () =>
    Effect.gen(function* () {
      const { node, tls } = yield* Site
      const vhost = yield* vhostOn(node)
      const proxy = yield* proxyTo(node.tls.url)
      const passphrase = "open sesame"
      const key = createPrivateKey(node.tls.key).export({
        type: "pkcs8",
        format: "pem",
        cipher: "aes-256-cbc",
        passphrase
      })
      const connections = yield* Effect.gen(function* () {
        proxy.reset()
        yield* eventually(Health.check, ({ consuming, publishing }) => consuming.reconnects && publishing.reconnects)
        return yield* roundTrip(vhost)
      }).pipe(
        Effect.provide(Broker.layerConfig({ tls: { ...tls, key: Buffer.from(key), passphrase } })),
        withEnvironment({ RABBITMQ_HOST: `127.0.0.1:${proxy.port}`, RABBITMQ_TLS: "1", RABBITMQ_VHOST: vhost.name }),
        Effect.provide(captureLogs().layer)
      )
      expect(connections).toEqual(twice("guest"))
    })
  )

  it.effect("logs in by the certificate alone, once the broker has the plugin and the user", () =>
    Effect.gen(function* () {
      const { node, tls } = yield* Site
      const vhost = yield* vhostOn(node)
      const options = { host: "localhost", port: node.tls.port, vhost: vhost.name, tls, auth: "certificate" }
      expect((yield* failureOf(options)).reason._tag).toBe("AuthenticationFailed")
      yield* Effect.promise(() => node.admin.evaluate(enableCertificateLogin))
      expect((yield* failureOf(options)).message).toContain("refused the client certificate")
      yield* Effect.promise(() => node.admin.addUser("client", "never sent"))
      yield* Effect.promise(() => node.admin.setPermissions(vhost.name, "client"))
      expect(yield* Effect.provide(roundTrip(vhost), Broker.layer(options))).toEqual(twice("client"))
    })
  )

  it.effect.each([
    { name: "a broker that no public CA vouches for", change: () => ({ ca: undefined }) },
    { name: "a broker that another CA signed", change: ({ ca }) => ({ ca }) },
    { name: "a certificate for another name", change: () => ({ servername: "other.invalid" }) },
    { name: "a key that is not the certificate's", change: ({ key }) => ({ key }) },
    { name: "a missing client certificate", change: () => ({ cert: undefined, key: undefined }) },
    { name: "a client certificate from another CA", change: ({ cert, key }) => ({ cert, key }) }
  ])("fails with TlsFailed, and shows no key, for $name", ({ change }) =>
    Effect.gen(function* () {
      const { node, stranger, tls } = yield* Site
      const error = yield* failureOf({ url: node.tls.url, tls: { ...tls, ...change(stranger) } })
      expect([error.reason._tag, error.message]).toEqual(["TlsFailed", expect.stringContaining(`:${node.tls.port}`)])
      for (const key of [node.tls.key, stranger.key]) expect(everyPrintOf(error)).not.toContain(key.split("\n")[2])
    })
  )

  it.effect("says so when TLS is spoken to the plain port", () =>
    Effect.gen(function* () {
      const { node, tls } = yield* Site
      const error = yield* failureOf({ url: node.url, tls })
      expect([error.reason._tag, error.message]).toEqual(["TlsFailed", expect.stringContaining("Check the port")])
    })
  )
})
