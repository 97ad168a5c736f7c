// Values as people type them. No error quotes a value: a secret may have been pasted into any variable.
import { isShortString, MAX_NAME_BYTES } from "../format/limits.ts"
import { invalid } from "../options.ts"

/** `text` is `raw` without the white space and the quotes around it. Throws an `InvalidOption` that names `variable`. */
export type Parser<A> = (text: string, variable: string, raw: string) => A

/** `docker run --env-file` and `kubectl create configmap --from-env-file` keep the quotes that a shell would remove. */
export const unquote = (text: string): string =>
  text
    .trim()
    .replace(/^"([^"]*)"$|^'([^']*)'$/, "$1$2")
    .trim()

export const malformed = (variable: string, problem: string, example: string): Error =>
  invalid(variable, `${problem}, as in ${variable}=${example}`)

export const boolean: Parser<boolean> = (text, variable) => {
  if (/^(true|1|yes|y|on)$/i.test(text)) return true
  if (/^(false|0|no|n|off)$/i.test(text)) return false
  throw malformed(variable, "expected true or false", "true")
}

export const integer =
  (min: number, max: number, example: number): Parser<number> =>
  (text, variable) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text)
    throw malformed(variable, `expected a whole number from ${min} to ${max}`, String(example))
  }

export const fraction: Parser<number> = (text, variable) => {
  const [, digits, percent] = /^(\d+(?:\.\d+)?|\.\d+)\s*(%)?$/.exec(text) ?? []
  const value = Number(digits) / (percent === undefined ? 1 : 100)
  if (value <= 1) return value
  throw malformed(variable, "expected a fraction from 0 to 1, or a percentage with its % sign", "0.2")
}

/** One line of text that fits an AMQP short string, with room for a suffix of `reserved` bytes. */
export const name =
  (example: string, reserved: number = 0): Parser<string> =>
  (text, variable) => {
    if (isShortString(text + " ".repeat(reserved)) && !/\p{Cc}/u.test(text)) return text
    throw malformed(variable, `expected one line of at most ${MAX_NAME_BYTES - reserved} bytes`, example)
  }
