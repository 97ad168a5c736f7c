// Reads AMQP URLs and host names. A URL holds a password, and may be put where a host belongs, so no error here quotes
// any part of its input.
import * as Redacted from "effect/Redacted"
import { isIPv6 } from "node:net"
import { isShortString, MAX_NAME_BYTES } from "../format/limits.ts"
import { invalid } from "../options.ts"

export interface Host {
  readonly host: string
  readonly port: number | undefined
}

export interface Address extends Host {
  readonly secure: boolean
  readonly vhost: string | undefined
  readonly username: string | undefined
  readonly password: Redacted.Redacted<string> | undefined
  readonly heartbeatSeconds: number | undefined
}

export type Secret = string | Redacted.Redacted<string>

export const reveal = <A>(secret: A | Redacted.Redacted<A>): A =>
  Redacted.isRedacted(secret) ? Redacted.value(secret) : secret

export const revealText = (field: string, secret: Secret): string => {
  const text = reveal(secret)
  if (typeof text === "string") return text
  throw invalid(field, "expected a string, or a Redacted one")
}

const EXAMPLE = "as in amqp://user:password@host:5672/vhost"
const ENCODE =
  "Percent-encode the user, the password and the vhost (/ is %2F, ? is %3F, # is %23, @ is %40, % is %25), " +
  "as in amqp://user:p%40ss@host/my%2Fvhost"

/** `name`, `name:port`, a bare IPv6 address, or one in brackets with or without a port. */
export const parseHost = (text: string): Host | undefined => {
  if (isIPv6(text)) return { host: text, port: undefined }
  const [, name, bracketed = "", digits] = /^(?:([\p{L}\p{N}_.-]+)|\[([^\]]+)\])(?::(\d{1,5}))?$/u.exec(text) ?? []
  const host = name ?? (isIPv6(bracketed) ? bracketed : undefined)
  const port = digits === undefined ? undefined : Number(digits)
  return host === undefined || port === 0 || (port ?? 0) > 65_535 ? undefined : { host, port }
}

/** Each text may itself be a list, with commas, semicolons or white space between its hosts. */
export const parseHosts = (field: string, hosts: string | ReadonlyArray<string>): ReadonlyArray<Host> => {
  const texts = [hosts].flat().flatMap((text) => text.match(/[^\s,;]+/g) ?? [])
  const parsed = texts.flatMap((text) => parseHost(text) ?? [])
  if (parsed.length > 0 && parsed.length === texts.length) return parsed
  throw invalid(field, "expected host names or IP addresses and no URL, as in rabbit-1,rabbit-2:5673")
}

// Not `new URL`: it drops a vhost named "..", and reads the start of a password with a / in it as the host.
const parseUrl = (field: string, text: string): Address => {
  const decode = (part: string): string => {
    try {
      return decodeURIComponent(part)
    } catch {
      throw invalid(field, `it has a malformed percent-escape. ${ENCODE}`)
    }
  }
  const [, scheme, login = "", authority = "", path = "", query = ""] =
    /^(amqps?):\/\/(?:(.*)@)?([^/?]*)\/?([^?]*)(.*)$/is.exec(text) ?? []
  if (scheme === undefined) throw invalid(field, `it must start with amqp:// or amqps://, ${EXAMPLE}`)
  if (/[#\p{Cc}]/u.test(text)) throw invalid(field, `it has a # or a control character. ${ENCODE}`)
  if (/[/?]/.test(login)) throw invalid(field, `it has a / or ? before its last @. ${ENCODE}`)
  const host = parseHost(authority)
  // In `a:secret@one,b:other@two`, all before the last @ would be sent to the second host as the login.
  if (host === undefined || /^[^@]*@.*[\s,;]/.test(login)) {
    throw invalid(field, `its host or port is malformed. Give each host a whole URL, ${EXAMPLE}`)
  }
  const vhost = decode(path)
  if (!isShortString(vhost)) throw invalid(field, `its vhost is over ${MAX_NAME_BYTES} bytes. Give a URL ${EXAMPLE}`)
  const heartbeat = new URLSearchParams(query).get("heartbeat")
  if (heartbeat !== null && !/^\d{1,4}$/.test(heartbeat)) {
    throw invalid(field, "its heartbeat is not whole seconds, as in amqp://host?heartbeat=30")
  }
  const [, username, password] = /^([^:]*)(?::(.*))?$/s.exec(login) ?? []
  return {
    ...host,
    secure: scheme.toLowerCase() === "amqps",
    vhost: vhost || undefined,
    username: username ? decode(username) : undefined,
    password: password === undefined ? undefined : Redacted.make(decode(password)),
    heartbeatSeconds: heartbeat === null ? undefined : Number(heartbeat)
  }
}

/** Each text may itself be a list, with commas, semicolons or white space between its URLs. */
export const parseUrls = (field: string, urls: Secret | ReadonlyArray<Secret>): ReadonlyArray<Address> => {
  const texts = [urls]
    .flat()
    .flatMap((url) => revealText(field, url).split(/(?<=[\s,;])(?=amqps?:\/\/)/i))
    .map((text) => text.replace(/(?<![\s,;])[\s,;]+$/, "").trim())
    .filter((text) => text !== "")
  if (texts.length === 0) throw invalid(field, `it is empty. Give a URL, ${EXAMPLE}`)
  return texts.map((text) => parseUrl(field, text))
}

/** The text that `parseHost` reads as this host. */
export const formatHost = ({ host, port }: Host): string =>
  `${host.includes(":") ? `[${host}]` : host}${port === undefined ? "" : `:${port}`}`

/** The URL that `parseUrls` reads as this address. */
export const formatUrl = (address: Address): Redacted.Redacted<string> => {
  const { heartbeatSeconds, password, secure, username = "", vhost = "" } = address
  const login = encodeURIComponent(username) + (password ? `:${encodeURIComponent(reveal(password))}` : "")
  const query = heartbeatSeconds === undefined ? "" : `?heartbeat=${heartbeatSeconds}`
  return Redacted.make(
    `${secure ? "amqps" : "amqp"}://${login && `${login}@`}${formatHost(address)}/${encodeURIComponent(vhost)}${query}`
  )
}
