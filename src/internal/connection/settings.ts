// Checks a Broker's options and fills in their defaults.
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Random from "effect/Random"
import * as Redacted from "effect/Redacted"
import * as Schedule from "effect/Schedule"
import * as Cause from "effect/Cause"
import type { ConnectionOptions } from "node:tls"
import type * as Broker from "../../Broker.ts"
import type { BrokerError } from "../../BrokerError.ts"
import * as Check from "../options.ts"
import { backoff } from "../runtime/backoff.ts"
import type { Endpoint } from "../transport/transport.ts"
import { type Address, type Host, parseHosts, parseUrls, reveal, revealText } from "./address.ts"

export interface PublishSettings {
  readonly confirm: boolean
  readonly timeout: number
  readonly waitForConnection: boolean
}

export interface Settings {
  readonly endpoints: ReadonlyArray<Endpoint>
  readonly name: string
  readonly connectTimeout: number
  readonly waitAtStart: number
  readonly reconnect: Schedule.Schedule<unknown, BrokerError> | undefined
  readonly declare: boolean
  readonly publish: PublishSettings
  readonly maxUnconfirmed: number
  readonly depthInterval: number
}

export const reconnectSchedule = (options: Broker.BackoffOptions = {}): Schedule.Schedule<number, unknown> => {
  const initial = Check.millis("initialDelay", options.initialDelay ?? 1000, 1)
  const max = Check.millis("maxDelay", options.maxDelay ?? Math.max(initial, 30_000), 1)
  const attempts = Check.integer("maxAttempts", options.maxAttempts ?? 0, 0) || Infinity
  return Schedule.fromStepWithMetadata(
    Effect.succeed(({ attempt }: Schedule.InputMetadata<unknown>) =>
      attempt > attempts
        ? Cause.done(attempt)
        : Effect.map(Random.nextBetween(0.8, 1), (jitter): [number, Duration.Duration] => [
            attempt,
            Duration.millis(backoff(attempt - 1, initial, max) * jitter)
          ])
    )
  )
}

export const publishSettings = (options: Broker.PublishDefaults, defaults: PublishSettings): PublishSettings => ({
  confirm: options.confirm ?? defaults.confirm,
  timeout: options.timeout === undefined ? defaults.timeout : Check.millis("timeout", options.timeout, 1),
  waitForConnection:
    options.whenDisconnected === undefined
      ? defaults.waitForConnection
      : Check.oneOf("whenDisconnected", options.whenDisconnected, ["fail", "wait"]) === "wait"
})

const tlsOf = (tls: Broker.Options<unknown>["tls"]): Redacted.Redacted<ConnectionOptions> => {
  const { key, passphrase, ...rest } = typeof tls === "object" ? tls : {}
  const options = { ...rest, ...(key && { key: reveal(key) }), ...(passphrase && { passphrase: reveal(passphrase) }) }
  // Node takes a path in `ca` for a list of no certificates, and then blames the broker's.
  for (const field of ["ca", "cert", "key"] as const) {
    if ([options[field] ?? []].flat().some((pem) => !pem.includes("-----BEGIN "))) {
      throw Check.invalid(`tls.${field}`, "expected the text of a PEM file, not its path")
    }
  }
  return Redacted.make(options)
}

const addressesOf = ({ host, port, url }: Broker.Options<unknown>): ReadonlyArray<Partial<Address> & Host> => {
  if (url !== undefined && host !== undefined) throw Check.invalid("host", "give either url or host")
  return url === undefined
    ? parseHosts("host", host ?? "localhost").map((address) => ({ ...address, port: address.port ?? port }))
    : parseUrls("url", url).map((address) => ({ ...address, port: port ?? address.port }))
}

const heartbeatSecondsOf = (heartbeat: Duration.Input): number => {
  // Other clients count it in seconds, and 30 rounded up to one second would drop a connection at every long pause.
  if (typeof heartbeat === "number" && heartbeat > 0 && heartbeat < 1000) {
    throw Check.invalid("heartbeat", `a bare number is milliseconds. For seconds, write "${heartbeat} seconds"`)
  }
  return Math.ceil(Check.millis("heartbeat", heartbeat, 0, 65_535_000) / 1000)
}

const endpointsOf = (options: Broker.Options<unknown>): ReadonlyArray<Endpoint> =>
  addressesOf(options).map((address) => {
    const secure = address.secure === true || Boolean(options.tls)
    const heartbeat = options.heartbeat ?? (address.heartbeatSeconds ?? 10) * 1000
    const password = options.password ?? address.password ?? "guest"
    const external = Check.oneOf("auth", options.auth ?? "password", ["password", "certificate"]) === "certificate"
    if (external && !(typeof options.tls === "object" && (options.tls.cert ?? options.tls.pfx))) {
      throw Check.invalid("auth", "a login by certificate needs tls.cert and tls.key, or tls.pfx")
    }
    return {
      host: address.host,
      port: Check.integer("port", address.port ?? (secure ? 5671 : 5672), 1, 65535),
      vhost: Check.shortString("vhost", options.vhost ?? address.vhost ?? "/"),
      username: options.username ?? address.username ?? "guest",
      password: Redacted.make(revealText("password", password)),
      external,
      tls: secure ? tlsOf(options.tls) : undefined,
      heartbeatSeconds: heartbeatSecondsOf(heartbeat)
    }
  })

export const settingsOf = (options: Broker.Options<unknown>): Settings => {
  const { credentials, reconnect = true } = options
  if (typeof reconnect !== "boolean" && !Schedule.isSchedule(reconnect)) {
    throw Check.invalid("reconnect", "expected false or a Schedule, such as Broker.backoff({ maxAttempts: 10 })")
  }
  if (credentials !== undefined && !Effect.isEffect(credentials)) {
    throw Check.invalid("credentials", "expected an Effect. For a fixed login, give username and password")
  }
  return {
    endpoints: endpointsOf(options),
    name: Check.shortString("name", options.name ?? "effect-rabbitmq"),
    connectTimeout: Check.millis("connectTimeout", options.connectTimeout ?? 10_000, 1),
    waitAtStart: Check.millis("waitAtStart", options.waitAtStart ?? 0, 0),
    reconnect: reconnect === true ? reconnectSchedule() : reconnect || undefined,
    declare: options.declare ?? true,
    publish: publishSettings(options.publish ?? {}, { confirm: true, timeout: 10_000, waitForConnection: false }),
    maxUnconfirmed: Check.integer("maxUnconfirmed", options.maxUnconfirmed ?? 1024, 1),
    depthInterval: Check.millis("depthInterval", options.depthInterval ?? 15_000, 1)
  }
}
