"""Words that label a number, in languages other than English, and national ID formats with a checksum."""

import re
from functools import cache

# Every numeric kind has six digits close together or starts like an IBAN, so most texts need only this search.
NUMERIC_CANDIDATE = re.compile(r"\d(?:(?:\D{0,4}\d){5}|(?<=[A-Za-z]{2}\d)\d ?[A-Za-z]{4})")
_LABELS = frozendict(
    phone=r"t[eé]l[eé][fp]h?[oó]+n|\btél\b|\btlf|\btfno|portable|m[oó]vil|cell?ular|telem[oó]vel|handy|rufnummer|\bmobil(?!e|i)"
    r"|ll[aá]m[ae]me|appelez-moi|chiamami|\bruf\w* (?:sie )?mich"
    r"|\bgsm\b|puhelin|телефон|τηλέφων|هاتف|جوال|טלפון|फ़?ोन|मोबाइल|電話|电话|携帯|手机|手機|전화|휴대폰|โทร|điện thoại",
    bank_account=r"n(?:um[eé]ro|[°ºo]) de compte|compte bancaire|\brib\b|n(?:[uú]mero|[°ºo]) d[ae] (?:cuenta|conta)"
    r"|(?:cuenta|conta) (?:banc[aá]ria|corr[ei]+nte)|numero d(?:i|el) conto|conto (?:corrente|bancario)|\bclabe\b"
    r"|konto(?:nummer|-?nr)|bankkonto|bankverbindung|rekeningnummer|bankrekening|numer (?:konta|rachunku)"
    r"|hesap numara|(?:номер|банковск\w+) сч[её]т|رقم الحساب|खाता|口座|银行账[号户]|銀行帳[號戶]|계좌|nomor rekening",
    reference=r"commande|facture|colis|suivi|reserva\b|réservation|seriennummer|r[eé]f[eé]ren[cz]|pedido|orden|fa[ct]+ura|seguimiento|encomenda"
    r"|rastre|ordine|prenotazione|spedizione|bestel|auftrag|rechnung|sendung|buchung|ordernummer|factuur|zamówieni"
    r"|sipariş|заказ|الطلب|ऑर्डर|注文|予約|追跡|伝票|订单|訂單|运单|주문|예약|pesanan",
)
# The stdnum module that validates each shape. Plain digit strings are omitted: one in ten passes by chance.
NATIONAL_ID_SHAPES = frozendict(
    {
        "es.dni": r"\d{8}-?[A-Z]",
        "es.nie": r"[XYZ]-?\d{7}-?[A-Z]",
        "it.codicefiscale": r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]",
        "fr.nir": r"[12] ?\d\d ?[01]\d ?\d[\dAB] ?\d{3} ?\d{3} ?\d\d",
        "br.cpf": r"\d{3}\.\d{3}\.\d{3}-\d\d",
        "cn.ric": r"[1-8]\d{5}(?:19|20)\d{9}[\dX]",
        "ch.ssn": r"756\.\d{4}\.\d{4}\.\d\d",
        "se.personnummer": r"(?:19|20)?\d\d[01]\d[0-3]\d-\d{4}",
        "kr.rrn": r"\d\d[01]\d[0-3]\d-\d{7}",
    }
)


_CLAUSE = r"(?:[^\d.,;!?。、，\n]|(?<=nr)\.|(?<=tél)\.|(?<=tlf)\.){0,30}"
# A reference exempts a number from scrubbing, so only words such as "number is" may come between the two.
_REFERENCE_LINK = (
    r"[^\W\d]{0,12}+"
    r"(?:[\s:：#°º=\"'-]|\b(?:n|nr|no|n[uú]m[eé]r\w?|nummer|номер|est?|[èé]|ist?|lautet|[ei]l|le)\b\.?){0,10}"
)


@cache
def _compile_labels() -> re.Pattern[str]:
    alternatives = (
        f"(?P<{kind}>{words}){_REFERENCE_LINK if kind == 'reference' else _CLAUSE}" for kind, words in _LABELS.items()
    )
    return re.compile(rf"(?is).*(?:{'|'.join(alternatives)})\Z")


def find_number_label(text: str, start: int) -> str | None:
    """Return the kind of the nearest label before offset `start` in the same clause, or None if there is none."""
    match = _compile_labels().match(text, max(0, start - 50), start)
    return match.lastgroup if match else None
