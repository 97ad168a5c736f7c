// Reads AMQP URLs. A URL holds a password, so no error here quotes any part of one.
import * as Redacted from "effect/Redacted"
import { invalid } from "../options.ts"

export interface Address {
  readonly secure: boolean
  readonly host: string
  readonly port: number | undefined
  readonly vhost: string | undefined
  readonly username: string | undefined
  readonly password: Redacted.Redacted<string> | undefined
  readonly heartbeatSeconds: number | undefined
}

export type Secret = string | Redacted.Redacted<string>

export const reveal = <A>(secret: A | Redacted.Redacted<A>): A =>
  Redacted.isRedacted(secret) ? Redacted.value(secret) : secret

const EXAMPLE = "as in amqp://user:password@host:5672/vhost"
const ENCODE = "Percent-encode the user, the password and the vhost: / is %2F, ? is %3F, # is %23, @ is %40, % is %25"

const parseOne = (field: string, text: string): Address => {
  const decode = (part: string): string => {
    try {
      return decodeURIComponent(part)
    } catch {
      throw invalid(field, `it has a malformed percent-escape. ${ENCODE}`)
    }
  }
  const [, scheme, login, rest] = /^(amqps?):\/\/(?:(.*)@)?(.*)$/is.exec(text) ?? []
  if (scheme === undefined) throw invalid(field, `it must start with amqp:// or amqps://, ${EXAMPLE}`)
  // A URL parser would read the start of such a password as the host or the port, which errors do name.
  if (login !== undefined && /[/?#]/.test(login)) throw invalid(field, `it has a / ? or # before its last @. ${ENCODE}`)
  const url = URL.canParse(`amqp://${rest}`) ? new URL(`amqp://${rest}`) : undefined
  if (url === undefined || url.hostname === "" || url.port === "0" || /[,;]/.test(url.hostname)) {
    throw invalid(field, `its host or port is malformed. Give each host a whole URL, ${EXAMPLE}`)
  }
  const heartbeat = url.searchParams.get("heartbeat")
  if (heartbeat !== null && !/^\d{1,4}$/.test(heartbeat)) throw invalid(field, "its heartbeat is not whole seconds")
  const [, username, password] = /^([^:]*)(?::(.*))?$/s.exec(login ?? "") ?? []
  return {
    secure: scheme.toLowerCase() === "amqps",
    host: url.hostname.replace(/^\[|\]$/g, ""),
    port: url.port === "" ? undefined : Number(url.port),
    vhost: decode(url.pathname.slice(1)) || undefined,
    username: username ? decode(username) : undefined,
    password: password === undefined ? undefined : Redacted.make(decode(password)),
    heartbeatSeconds: heartbeat === null ? undefined : Number(heartbeat)
  }
}

/** Each text may itself be a list, with commas, semicolons or white space between its URLs. */
export const parseUrls = (field: string, urls: Secret | ReadonlyArray<Secret>): ReadonlyArray<Address> => {
  const texts = [urls]
    .flat()
    .flatMap((url) => reveal(url).split(/(?<=[\s,;])(?=amqps?:\/\/)/i))
    .map((text) => text.replace(/(?<![\s,;])[\s,;]+$/, "").trim())
    .filter((text) => text !== "")
  if (texts.length === 0) throw invalid(field, `it is empty. Give a URL, ${EXAMPLE}`)
  return texts.map((text) => parseOne(field, text))
}
