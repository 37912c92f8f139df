// The chats, kept in the browser. They are in IndexedDB, since a few images would fill localStorage.
import { warn } from "./common.js";

const settled = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

let database;

async function withChats(mode, act) {
  try {
    database ??= settled(Object.assign(indexedDB.open("moestream", 1), {
      onupgradeneeded: ({ target }) => target.result.createObjectStore("chats", { keyPath: "id" }),
    }));
    return await settled(act((await database).transaction("chats", mode).objectStore("chats")));
  } catch (error) {
    warn(`This browser does not keep the chats: ${error.message}`);
  }
}

export const storedChats = async () => (await withChats("readonly", (chats) => chats.getAll())) ?? [];
export const storeChat = (chat) => withChats("readwrite", (chats) => chats.put(chat));
export const forgetChat = (chat) => withChats("readwrite", (chats) => chats.delete(chat.id));
