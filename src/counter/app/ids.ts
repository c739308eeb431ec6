import { types } from 'node:util'
import { invalid, show } from '../../base/check.js'
import { checkId } from '../../base/id.js'
import { type Definition, keyAround } from '../shared/definition.js'

/** Checks an id, and returns it as text. */
export type IdCheck = (argument: string, id: unknown) => string

/** What follows `hl` in each of hotlane's own keys. */
const FORMAT_TAG = /:[a-z]\d:/

/** With a pattern such as '*', some ids would name hotlane's own keys. */
export function idCheckFor(definition: Definition, prefix: string): IdCheck {
  if (definition.borrow) return idCheckForAnyPattern(`${prefix}hl:`)
  const [head] = keyAround(definition, prefix)
  if (!`${prefix}hl:`.startsWith(head)) return checkId
  const reserved = `${prefix}hl:`.slice(head.length)
  return (argument, id) => {
    const text = checkId(argument, id)
    if (!text.startsWith(reserved)) return text
    throw invalid(argument, `with this keyPattern, ${show(text)} would name one of hotlane's own keys`)
  }
}

/** A borrowed pattern may be unknown when an id is counted. */
function idCheckForAnyPattern(root: string): IdCheck {
  const endings = Array.from({ length: root.length }, (_, start) => root.slice(start))
  const completes = (text: string, ending: string): boolean =>
    text.startsWith(ending) && text.slice(ending.length - 1).search(FORMAT_TAG) === 0
  return (argument, id) => {
    const text = checkId(argument, id)
    if (!FORMAT_TAG.test(text) || !endings.some((ending) => completes(text, ending))) return text
    throw invalid(argument, `with a stored keyPattern such as '*', ${show(text)} would name one of hotlane's own keys`)
  }
}

export function isIdList(ids: unknown): ids is ArrayLike<unknown> {
  // A Buffer is more likely one binary id, which is refused, than a list of small numbers.
  return Array.isArray(ids) || (types.isTypedArray(ids) && !Buffer.isBuffer(ids))
}

export function checkIds(ids: unknown, check: IdCheck): string[] {
  if (!isIdList(ids)) throw invalid('ids', `expected an array of ids, got ${show(ids)}`)
  return Array.from(ids, (id, i) => check(`ids[${i}]`, id))
}
