// What a first secure connection needs: random bytes, a key exchange, a certificate, a MAC and a sealed record.
#include "driver.h"

enum { MBSTRING_ASC = 0x1001, GCM_GET_TAG = 0x10, GCM_SET_TAG = 0x11 };

int RAND_bytes(uint8_t *out, int size);
void *EVP_sha256(void), *EVP_aes_256_gcm(void), *EVP_CIPHER_CTX_new(void), *X509_new(void);
int EVP_Digest(const void *in, size_t size, uint8_t *out, unsigned *written, void *digest, void *engine);
uint8_t *HMAC(void *digest, const void *key, int key_size, const void *in, size_t size, uint8_t *out, unsigned *written);
void *EVP_PKEY_Q_keygen(void *library, const char *properties, const char *type, ...);
void *EVP_PKEY_CTX_new(void *key, void *engine);
int EVP_PKEY_derive_init(void *), EVP_PKEY_derive_set_peer(void *, void *), EVP_PKEY_derive(void *, uint8_t *, size_t *);
int EVP_CipherInit_ex(void *, void *cipher, void *engine, const uint8_t *key, const uint8_t *nonce, int encrypt);
int EVP_CipherUpdate(void *, void *out, int *written, const void *in, int size), EVP_CipherFinal_ex(void *, void *, int *);
int EVP_CIPHER_CTX_ctrl(void *, int request, int size, void *data);
void *X509_get_subject_name(void *), *X509_getm_notBefore(void *), *X509_getm_notAfter(void *), *X509_get0_pubkey(void *);
int X509_NAME_add_entry_by_txt(void *, const char *field, int type, const char *text, int size, int position, int set);
int X509_set_issuer_name(void *, void *), X509_set_pubkey(void *, void *), ASN1_TIME_set_string(void *, const char *);
int X509_sign(void *, void *key, void *digest), X509_verify(void *, void *key), i2d_X509(void *, uint8_t **out);
int X509_check_host(void *, const char *name, size_t size, unsigned flags, char **peer);
void *d2i_X509(void **out, uint8_t **in, long size);

static char request[3000], sealed[3000], opened[3000];

static void check_certificate(void) {
    void *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256"), *made = X509_new(), *name = X509_get_subject_name(made);
    uint8_t *encoded = NULL;
    CHECK(key && X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, "api.example.com", -1, -1, 0));
    CHECK(ASN1_TIME_set_string(X509_getm_notBefore(made), "230101000000Z"));
    CHECK(ASN1_TIME_set_string(X509_getm_notAfter(made), "330101000000Z"));
    CHECK(X509_set_issuer_name(made, name) && X509_set_pubkey(made, key) && X509_sign(made, key, EVP_sha256()));
    int size = i2d_X509(made, &encoded);
    show("certificate", encoded, size);
    void *parsed = d2i_X509(NULL, &encoded, size);
    CHECK(parsed && X509_verify(parsed, X509_get0_pubkey(parsed)) == 1);
    CHECK(X509_check_host(parsed, "api.example.com", 0, 0, NULL) == 1);
}

static void agree(uint8_t secret[32]) {
    void *ours = EVP_PKEY_Q_keygen(NULL, NULL, "X25519"), *theirs = EVP_PKEY_Q_keygen(NULL, NULL, "X25519");
    void *exchange = EVP_PKEY_CTX_new(ours, NULL);
    size_t size = 32;
    CHECK(EVP_PKEY_derive_init(exchange) == 1 && EVP_PKEY_derive_set_peer(exchange, theirs) == 1);
    CHECK(EVP_PKEY_derive(exchange, secret, &size) == 1);
}

int main(void) {
    uint8_t nonce[12], secret[32], digest[32], key[32], tag[16];
    int size = fill_with_json(request, sizeof request), written;
    CHECK(RAND_bytes(nonce, sizeof nonce) == 1);
    agree(secret);
    check_certificate();
    CHECK(EVP_Digest(request, size, digest, NULL, EVP_sha256(), NULL));
    CHECK(HMAC(EVP_sha256(), secret, sizeof secret, digest, sizeof digest, key, NULL));
    show("key", key, sizeof key);

    void *cipher = EVP_CIPHER_CTX_new();
    CHECK(EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key, nonce, 1));
    CHECK(EVP_CipherUpdate(cipher, sealed, &written, request, size) && EVP_CipherFinal_ex(cipher, NULL, &written));
    CHECK(EVP_CIPHER_CTX_ctrl(cipher, GCM_GET_TAG, sizeof tag, tag));
    show("record", sealed, size);
    CHECK(EVP_CipherInit_ex(cipher, NULL, NULL, key, nonce, 0) && EVP_CIPHER_CTX_ctrl(cipher, GCM_SET_TAG, sizeof tag, tag));
    CHECK(EVP_CipherUpdate(cipher, opened, &written, sealed, size) && EVP_CipherFinal_ex(cipher, NULL, &written));
    CHECK(!memcmp(request, opened, size));
}
