// Reads variables through Effect's Config: the prefixed name first, then the plain one.
import * as Config from "effect/Config"
import * as Schema from "effect/Schema"
import * as SchemaIssue from "effect/SchemaIssue"
import { InvalidOption } from "../../BrokerError.ts"
import { type Parser, unquote } from "./values.ts"

/** The variables under one prefix, which is empty for the plain names. */
export interface Level {
  readonly prefix: string
  /** Undefined for a variable that is absent or blank. */
  readonly read: <A>(name: string, parse: Parser<A>) => A | undefined
}

/** The levels that a setting is looked up in, the most specific first. */
export type Levels = ReadonlyArray<Level>

/** The first value that is set. What it hides is not parsed, and what is malformed throws. */
export const lookUp = <A>(levels: Levels, name: string, parse: Parser<A>): A | undefined =>
  levels.reduce<A | undefined>((found, level) => found ?? level.read(name, parse), undefined)

const prefixesOf = (prefix: string = ""): ReadonlyArray<string> => {
  const word = prefix.trim().toUpperCase()
  return word === "" ? [""] : [word.endsWith("_") ? word : `${word}_`, ""]
}

const levelOf = (prefix: string, names: ReadonlyArray<string>): Config.Config<Level> =>
  Config.map(Config.all(names.map((name) => Config.withDefault(Config.String(prefix + name), ""))), (texts) => ({
    prefix,
    read: (name, parse) => {
      const raw = texts[names.indexOf(name)]
      if (raw === undefined) throw new Error(`${name} is not among the variables that were loaded`)
      const text = unquote(raw)
      return text === "" ? undefined : parse(text, prefix + name, raw)
    }
  }))

/** Loads the named variables and builds a value from them. An `InvalidOption` becomes the `ConfigError`. */
export const fromVariables = <A>(
  prefix: string | undefined,
  names: ReadonlyArray<string>,
  build: (levels: Levels) => A
): Config.Config<A> =>
  Config.flatMap(Config.all(prefixesOf(prefix).map((each) => levelOf(each, names))), (levels) => {
    try {
      return Config.succeed(build(levels))
    } catch (error) {
      if (!(error instanceof InvalidOption)) throw error
      return Config.fail(new Schema.SchemaError(new SchemaIssue.InvalidValue({ message: error.message })))
    }
  })
