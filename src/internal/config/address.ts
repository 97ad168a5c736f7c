// Which broker the variables point to, and which login goes there. One source gives the address, and a URL is never
// taken apart, so its password cannot reach another host.
import * as Redacted from "effect/Redacted"
import type * as Broker from "../../Broker.ts"
import {
  type Address,
  formatHost,
  formatUrl,
  type Host,
  parseHost,
  parseHosts,
  parseUrls,
  reveal
} from "../connection/address.ts"
import { type Level, type Levels, lookUp } from "./environment.ts"
import * as Values from "./values.ts"

export const addressVariables: ReadonlyArray<string> = [
  "AMQP_URL",
  ...["URL", "HOST", "PORT", "USER", "PASSWORD", "VHOST", "TLS"].map((name) => `RABBITMQ_${name}`)
]

type Options = Broker.Options<unknown>
type Fields = Pick<Options, "port" | "username" | "password" | "vhost">
type Destination = Fields & Pick<Options, "url" | "host" | "tls" | "heartbeat">

const urls: Values.Parser<ReadonlyArray<Address>> = (text, variable) => parseUrls(variable, text)

const hosts: Values.Parser<ReadonlyArray<string>> = (text, variable) => parseHosts(variable, text).map(formatHost)

/** Spaces and quotes may be part of a password. The line end of the file that it came from is not. */
const password: Values.Parser<Redacted.Redacted<string>> = (_text, _variable, raw) =>
  Redacted.make(raw.replace(/(?<![\r\n])[\r\n]+$/, ""))

/** Kubernetes sets `RABBITMQ_PORT=tcp://10.0.0.1:5672` in the pods beside a Service named rabbitmq. */
const serviceIn = (text: string): Host | undefined => parseHost(/^tcp:\/\/(.*)$/i.exec(text)?.[1] ?? "")

/** It names the Service's first port, which may be epmd's, the console's, or the plain one where TLS is wanted. */
const STOCK_PORTS: ReadonlySet<number | undefined> = new Set([4369, 5672, 15671, 15672, 15692, 25672])

const serviceOf = (level: Level): Host | undefined => level.read("RABBITMQ_PORT", serviceIn)

const port: Values.Parser<number | undefined> = (text, variable, raw) =>
  serviceIn(text) === undefined ? Values.integer(1, 65_535, 5672)(text, variable, raw) : undefined

const fieldsOf = (levels: Levels): Fields => ({
  port: lookUp(levels, "RABBITMQ_PORT", port),
  username: lookUp(levels, "RABBITMQ_USER", Values.name("orders")),
  password: lookUp(levels, "RABBITMQ_PASSWORD", password),
  vhost: lookUp(levels, "RABBITMQ_VHOST", Values.name("/"))
})

const merge = (...sources: ReadonlyArray<Fields>) => {
  const first = <K extends keyof Fields>(key: K): Fields[K] => sources.find((each) => each[key] !== undefined)?.[key]
  const secret = first("password")
  return {
    port: first("port"),
    username: first("username"),
    password: secret === undefined ? undefined : Redacted.make(reveal(secret)),
    vhost: first("vhost")
  }
}

/** Switching TLS off leaves the certificates in place for an `amqps://` URL, which always uses it. */
const tlsOf = (levels: Levels, { tls }: Options, addresses: ReadonlyArray<Address> = []): Options["tls"] => {
  const wanted = lookUp(levels, "RABBITMQ_TLS", Values.boolean)
  if (wanted === true) return tls || true
  return wanted === false && !addresses.some(({ secure }) => secure) ? false : tls
}

/** `levels` ends with the URLs' own. What is more specific changes them, and what is beside them fills their gaps. */
const byUrl = (addresses: ReadonlyArray<Address>, levels: Levels, code: Options): Destination => {
  const [above, beside] = [fieldsOf(levels.slice(0, -1)), fieldsOf(levels.slice(-1))]
  const extras = code.url === undefined && code.host === undefined ? code : {}
  return {
    ...merge(),
    url: addresses.map((address) => formatUrl({ ...address, ...merge(above, address, beside, extras) })),
    host: undefined,
    tls: tlsOf(levels, code, addresses),
    heartbeat: addresses.some(({ heartbeatSeconds }) => heartbeatSeconds !== undefined) ? undefined : code.heartbeat
  }
}

const byFields = (levels: Levels, code: Options, service?: Host): Destination => ({
  ...merge(fieldsOf(levels), { port: STOCK_PORTS.has(service?.port) ? undefined : service?.port }, code),
  tls: tlsOf(levels, code, code.url === undefined ? [] : parseUrls("url", code.url))
})

/** The options that replace those of the code. */
export const destinationOf = (levels: Levels, code: Options): Destination => {
  for (const [index, level] of levels.entries()) {
    const addresses = level.read("RABBITMQ_URL", urls) ?? level.read("AMQP_URL", urls)
    if (addresses !== undefined) return byUrl(addresses, levels.slice(0, index + 1), code)
    const host = level.read("RABBITMQ_HOST", hosts)
    if (host !== undefined)
      return { ...byFields(levels, { ...code, url: undefined }, serviceOf(level)), url: undefined, host }
  }
  if (code.url !== undefined || code.host !== undefined) return byFields(levels, code)
  // Nobody chose a Service's variable, so it is the last resort.
  const service = lookUp(levels, "RABBITMQ_PORT", serviceIn)
  return { ...byFields(levels, code, service), host: service?.host }
}
