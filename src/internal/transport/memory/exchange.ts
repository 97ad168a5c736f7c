// An exchange with its bindings: which queues a message is for.
import { isDeepStrictEqual } from "node:util"
import type * as Exchanges from "../../../Exchange.ts"
import type { Headers } from "../../../Headers.ts"
import type * as Topology from "../../../Topology.ts"
import { matchesTopic } from "../../format/topic.ts"
import { received } from "./arguments.ts"
import { invalidArgument, notModelled, preconditionFailed, resource } from "./replies.ts"

const MATCH = /^(all|any)(-with-x)?$/

const matchesHeaders = ({ "x-match": match = "all", ...wanted }: Headers, headers: Headers): boolean => {
  const [, quantifier, withX] = MATCH.exec(String(match)) ?? []
  const names = Object.keys(wanted).filter((name) => withX !== undefined || !name.startsWith("x-"))
  const found = (name: string): boolean =>
    Object.hasOwn(headers, name) && (wanted[name] === null || isDeepStrictEqual(wanted[name], headers[name]))
  return quantifier === "any" ? names.some(found) : names.every(found)
}

export class Exchange {
  readonly declared: Headers
  /** Where a message goes that matches no binding. */
  readonly alternate: string | undefined
  readonly #type: Exchanges.Type
  readonly #byKey = new Map<string, Array<Topology.Binding>>()

  constructor({ arguments: table, durable, name, type }: Topology.Exchange) {
    const of = resource("exchange", name)
    const { "alternate-exchange": alternate, ...others } = received(table)
    for (const argument of Object.keys(others)) throw notModelled(`the argument '${argument}'`, of)
    if (!["direct", "fanout", "topic", "headers"].includes(type)) throw notModelled(`the type '${type}'`, of)
    if (alternate !== undefined && typeof alternate !== "string") {
      throw invalidArgument("alternate-exchange", of, "unacceptable_type")
    }
    this.declared = { type, durable, "alternate-exchange": alternate }
    this.alternate = alternate
    this.#type = type
  }

  bind(request: Topology.Binding): void {
    const binding = { ...request, arguments: received(request.arguments) }
    const match = String(binding.arguments["x-match"] ?? "all")
    if (this.#type === "headers" && !MATCH.test(match)) {
      throw preconditionFailed(
        `Invalid x-match field value <<"${match}">>; expected all, any, all-with-x, or any-with-x`
      )
    }
    const bindings = this.#byKey.getOrInsert(binding.routingKey, [])
    if (!bindings.some((other) => isDeepStrictEqual(other, binding))) bindings.push(binding)
  }

  /** The names of the queues, some perhaps twice. */
  route(keys: ReadonlyArray<string>, headers: () => Headers): Array<string> {
    return this.#matching(keys, headers).map(({ queue }) => queue)
  }

  #matching(keys: ReadonlyArray<string>, headers: () => Headers): Array<Topology.Binding> {
    if (this.#type === "direct") return keys.flatMap((key) => this.#byKey.get(key) ?? [])
    const all = [...this.#byKey.values()].flat()
    if (this.#type === "fanout") return all
    if (this.#type === "headers") return all.filter((binding) => matchesHeaders(binding.arguments, headers()))
    return all.filter((binding) => keys.some((key) => matchesTopic(binding.routingKey, key)))
  }
}
